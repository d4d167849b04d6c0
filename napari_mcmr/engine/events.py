"""What goes into the engine, and what comes out of it."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, Preview, SliceResult
from napari_mcmr.data.settings import Settings
from napari_mcmr.methods.interface import Extensions

Motions = Mapping[int, Motion]


@dataclass(frozen=True)
class Request:
    """Everything that decides the images."""

    settings: Settings = field(default_factory=Settings)
    device: str = "auto"
    estimates: Mapping[int, Estimate] = field(default_factory=dict)
    """Those of an earlier run with these settings."""
    given: Motions = field(default_factory=dict)
    """Motion that stands in for a slice's estimate."""
    adjust: Callable[[Motions], Motions] = dict
    """From the raw motion to what is applied: filters, and edits by hand."""
    own: Extensions = field(default_factory=Extensions)

    def raw_motions(self, estimates: Mapping[int, Estimate]) -> dict[int, Motion]:
        return {index: estimate.motion for index, estimate in estimates.items()} | dict(self.given)


class Working(NamedTuple):
    slice: int
    preview: Preview
    share: float
    """Of the whole run."""


class Estimated(NamedTuple):
    estimates: Mapping[int, Estimate]


class Finished(NamedTuple):
    slice: int
    result: SliceResult


Event = Working | Estimated | Finished
Events = Generator[Event, None, None]
