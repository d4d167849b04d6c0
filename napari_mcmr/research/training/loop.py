"""The loop that trains either network: seeded, annealed, validated, and resumable at any checkpoint."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from napari_mcmr.data.errors import InputError
from napari_mcmr.io.files.drafts import whole_file
from napari_mcmr.io.formats.weights import read_tensors, save_network, write_tensors

CHECKPOINT, WEIGHTS, PLOT = "checkpoint.safetensors", "weights.safetensors", "loss.png"

_WARM_UP = 0.02
_VALIDATION_STEPS = 8

History = list[tuple[int, float, float]]
"""Step, training loss and validation loss."""


class Task(Protocol):
    network: Any
    recipe: Any
    """A `Schedule`."""
    subjects: list[str]

    def losses(self, rng: np.random.Generator, is_validation: bool) -> Iterator[Tensor]:
        """The parts of one step's loss. Each is propagated back before the next is made, to save memory."""


def _seeded(*key: int) -> np.random.Generator:
    """A step's random numbers depend on its number alone, so a resumed run equals an unbroken one."""
    rng = np.random.default_rng(key)
    torch.manual_seed(int(rng.integers(2**62)))
    return rng


def _rate(step: int, steps: int) -> float:
    return min((step + 1) / (_WARM_UP * steps + 1), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def train(task: Task, folder: Path, progress: Callable[[int, float], None] | None = None) -> History:
    """Train, or go on from the checkpoint in `folder`. It gets the weights and a plot of the loss too."""
    network, schedule = task.network, task.recipe
    history: History = []
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=schedule.weight_decay)
    run = (
        network.shape.model_dump(mode="json") | schedule.model_dump(mode="json") | {"subjects": task.subjects}
    )
    if (folder / CHECKPOINT).exists():
        history = _resume(folder / CHECKPOINT, run, network, optimiser)
    else:  # a folder that cannot be written shows now
        _save(folder, run, network, optimiser, history)
    recent = []
    for step in range(history[-1][0] if history else 0, schedule.steps):
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * _rate(step, schedule.steps)
        optimiser.zero_grad()
        network.train()
        recent.append(0.0)
        for loss in task.losses(_seeded(schedule.seed, 0, step), is_validation=False):
            loss.backward()
            recent[-1] += loss.item()
        if nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            optimiser.step()
        if progress:
            progress(step + 1, float(np.nanmean(recent[-50:])))
        if (step + 1) % schedule.check_every == 0 or step + 1 == schedule.steps:
            history.append((step + 1, float(np.nanmean(recent)), validate(task)))
            _save(folder, run, network, optimiser, history)
            recent = []
    return history


@torch.no_grad()
def validate(task: Task) -> float:
    """The mean loss on the held-out subjects, always on the same examples."""
    task.network.eval()
    steps = (task.losses(_seeded(0, 1, number), is_validation=True) for number in range(_VALIDATION_STEPS))
    return sum(float(loss) for losses in steps for loss in losses) / _VALIDATION_STEPS


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 has the range of float32, so the loss needs no scaling."""
    return torch.autocast(
        device.type, torch.bfloat16, device.type == "cuda" and torch.cuda.is_bf16_supported()
    )


def _save(folder: Path, run: dict[str, Any], network: Any, optimiser: Any, history: History) -> None:
    moments = {
        f"optimiser/{number}/{name}": value
        for number, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
    }
    write_tensors(folder / CHECKPOINT, network.state_dict() | moments, run=run, history=history)
    if history:
        save_network(folder / WEIGHTS, network)
        _plot(folder / PLOT, history)


def _resume(path: Path, run: dict[str, Any], network: Any, optimiser: Any) -> History:
    tensors, notes = read_tensors(path)
    for name, value in run.items():
        if notes.get("run", {}).get(name) != value:
            raise InputError(f"{path.parent} holds a run with other {name}; choose another folder.")
    state: dict[int, dict[str, Tensor]] = {}
    for key in [key for key in tensors if key.startswith("optimiser/")]:
        _, number, name = key.split("/")
        state.setdefault(int(number), {})[name] = tensors.pop(key)
    network.load_state_dict(tensors)
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return [tuple(entry) for entry in notes["history"]]


def _plot(path: Path, history: History) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 3.5), layout="constrained")
    axis, (steps, *losses) = figure.subplots(), np.transpose(history)
    for values, name in zip(losses, ("training", "validation"), strict=True):
        axis.semilogy(steps, values, ".-", label=name)
    axis.set(xlabel="Step", ylabel="Loss")
    axis.legend()
    with whole_file(path) as draft:
        figure.savefig(draft, format="png")
