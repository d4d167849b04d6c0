"""How to train. These models feed Python calls and flags."""

from pydantic import Field

from napari_mcmr.data.architectures import PAPER_GRAFT, PAPER_MOSAIK, GraftShape, MosaikShape
from napari_mcmr.data.settings import Section


class Schedule(Section):
    steps: int = Field(6000, ge=1, le=10**9, description="Optimiser steps, over which the rate anneals.")
    learning_rate: float = Field(2e-3, gt=0, le=1, description="The learning rate at the start.")
    weight_decay: float = Field(0.0, ge=0, le=1, description="Decoupled weight decay; at 0, AdamW is Adam.")
    check_every: int = Field(250, ge=1, le=10**9, description="Steps between validations and checkpoints.")
    validation: str | None = Field(
        None, description="Subjects to hold out, by name, with commas.  [default: a tenth of them]"
    )
    seed: int = Field(0, ge=0, le=2**31 - 1, description="Seed of the random numbers.")


class MosaikRecipe(Schedule):
    batch: int = Field(8, ge=1, le=4096, description="Examples in a step.")
    later_passes: float = Field(
        0.35,
        ge=0,
        le=1,
        description="Share of examples with most of their motion undone, as in a later pass.",
    )
    relative_loss: bool = Field(True, description="Weigh the squared error of slight motion up.")


class GraftRecipe(Schedule):
    frames: int = Field(10, ge=4, le=200, description="Most frames in an example; longer cines are thinned.")
    size: tuple[int, int] = Field((48, 96), description="Pixels of an example along read and phase.")
    window: int = Field(
        2, ge=0, le=200, description="Frames on each side of a target; 0 takes all N × N pairs."
    )
    rounds: int = Field(3, ge=1, le=10, description="Unrolled rounds, which share their weights.")
    alpha: float = Field(0.008, ge=0, le=1e3, description="Weight of the flow's spatial smoothness.")
    beta: float = Field(0.001, ge=0, le=1e3, description="Weight of its smoothness along time.")
    gamma: float = Field(0.6, gt=0, le=1, description="Weight of a round's loss, over that of the next.")
    cleaner: float = Field(
        0.5,
        ge=0,
        le=1,
        description="Share of examples whose artefacts are faded, as a wider window fades them.",
    )
    learn_lambda: bool = Field(False, description="Learn λ of equation 2 too, from the error of each solve.")


PRESETS: dict[str, dict[str, tuple[Section, Schedule]]] = {
    "mosaik": {
        "small": (MosaikShape(), MosaikRecipe()),
        # 50 epochs of a million examples
        "paper": (
            PAPER_MOSAIK,
            MosaikRecipe(
                steps=6_250_000, learning_rate=3e-5, check_every=5000, later_passes=0, relative_loss=False
            ),
        ),
    },
    "graft": {
        "small": (
            GraftShape(),
            GraftRecipe(steps=2500, check_every=125, learning_rate=1e-3, weight_decay=1e-5),
        ),
        # Its α = β = 10 are taken to go with grey values up to 255; ours reach 1.
        "paper": (
            PAPER_GRAFT,
            GraftRecipe(
                steps=30_000,
                learning_rate=1e-4,
                weight_decay=1e-5,
                frames=25,
                size=(176, 144),
                window=0,
                cleaner=0,
                alpha=10 / 255**0.9,
                beta=10 / 255**0.9,
            ),
        ),
    },
}
