"""The stages joined: prepare, estimate motion, edit motion, reconstruct, assess."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from napari_mcmr.cine.flow import FlowEstimator
from napari_mcmr.cine.stages import CineSlice
from napari_mcmr.coils.prepare import prepare
from napari_mcmr.errors import InputError
from napari_mcmr.io.motion_table import read_motion
from napari_mcmr.motion import Motion
from napari_mcmr.numerics.devices import choose_device
from napari_mcmr.outcome import Estimate, Preview, SliceResult
from napari_mcmr.result import Result
from napari_mcmr.rigid.filters import filter_motion
from napari_mcmr.rigid.stages import RigidSlice
from napari_mcmr.rigid.timeline import Prior, Timeline
from napari_mcmr.scan import Scan
from napari_mcmr.settings import METHODS, Settings

Stage = Generator[Preview, None, SliceResult]


class Pipeline:
    """Runs the stages on one scan. It keeps the timeline, and the stages of the latest slice only."""

    def __init__(self, scan: Scan, flow_estimator: FlowEstimator | None = None) -> None:
        self.scan, self.flow_estimator, self.timeline = scan, flow_estimator, Timeline()
        self._latest: tuple[object, RigidSlice | CineSlice] | None = None

    def stages(self, index: int, settings: Settings, device: torch.device) -> RigidSlice | CineSlice:
        key = index, settings.coils, device
        if self._latest is None or self._latest[0] != key:
            self._latest = None  # free one slice before loading the next
            kind = CineSlice if self.scan.kind == "cine" else RigidSlice
            self._latest = key, kind(self.scan, index, prepare(self.scan, index, settings.coils, device))
        return self._latest[1]

    def height_mm(self, index: int) -> float:
        return index * float(np.linalg.norm(self.scan.geometry.slice_step_mm))

    def estimate(
        self, index: int, settings: Settings, device: torch.device, start: Motion | None = None
    ) -> Generator[Preview, None, Estimate]:
        """A TSE slice's motion, starting from the timeline or from `start`. It joins the timeline."""
        stages = self.stages(index, settings, device)
        assert isinstance(stages, RigidSlice)
        height = self.height_mm(index)
        prior = self.timeline.predict(height, stages.times) if start is None else Prior.around(start)
        estimate = yield from stages.estimate(prior, settings.motion)
        if estimate.is_trusted:
            self.timeline.add(height, estimate.motion)
        return estimate

    def run(
        self, index: int, settings: Settings, device: torch.device, motion: Motion | None = None
    ) -> Stage:
        """All stages for one slice. A given motion is applied as it is."""
        check_method(self.scan, settings)
        yield Preview("Reading", 0.0)
        stages = self.stages(index, settings, device)
        if isinstance(stages, CineSlice):
            return (yield from stages.reconstruct(settings, self.flow_estimator))
        if motion is None:
            motion = filter_motion(
                (yield from self.estimate(index, settings, device)).motion, settings.filter
            )
        return (yield from stages.reconstruct(motion, settings.image, settings.motion.method != "sense"))


def check_method(scan: Scan, settings: Settings) -> None:
    if (method := settings.motion.method) not in METHODS[scan.kind]:
        kind = "a TSE scan" if scan.kind == "tse" else "a cine"
        raise InputError(f"The method {method} is not for {kind}; use one of {', '.join(METHODS[scan.kind])}.")


def slice_order(scan: Scan, chosen: Sequence[int] | None = None) -> list[int]:
    """From the middle outwards: the slices with the most signal start the timeline."""
    count = scan.geometry.slices
    for index in chosen or ():
        if index not in range(count):
            raise InputError(f"There is no slice {index}: the scan's slices are 0 to {count - 1}.")
    return sorted(set(chosen or range(count)), key=lambda index: (abs(index - count // 2), index))


def _given_motion(
    scan: Scan, motion: Mapping[int, Motion] | str | Path, order: list[int]
) -> Mapping[int, Motion]:
    motions = motion if isinstance(motion, Mapping) else read_motion(motion, scan)
    for index in order:
        if index not in motions:
            raise InputError(
                f"The given motion lacks slice {index}; add it, or choose the slices to correct."
            )
        if motions[index].poses.shape != (shots := len(scan.shot_times(index)), 3):
            raise InputError(
                f"The given motion of slice {index} does not have one pose for each of its {shots} shots."
            )
    return motions


def correct(
    scan: Scan,
    settings: Settings | None = None,
    *,
    motion: Mapping[int, Motion] | str | Path | None = None,
    flow_estimator: FlowEstimator | None = None,
    device: str = "auto",
    progress: Callable[[float, str], None] | None = None,
    **changes: Any,
) -> Result:
    """Estimate a scan's motion, and reconstruct it with and without.

    Args:
        scan: From `read` or `from_arrays`.
        settings: Where to start from, if not the defaults.
        motion: TSE: a `motion.csv`, or a `Motion` for each slice, to apply instead of estimating one.
        flow_estimator: Cine: your own `FlowEstimator`, in place of the one that the settings name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Called at every iteration with the share that is done and a description.
        changes: Any settings by name, such as `method="sense"`, `strength=2` or `slices=[3, 4]`.
    """
    settings = (
        (settings or Settings()).replace(**changes).model_copy(update={"read": scan.read_settings.portable()})
    )
    chosen, order = choose_device(device), slice_order(scan, settings.run.slices)
    motions = {} if motion is None else _given_motion(scan, motion, order)
    pipeline, slices = Pipeline(scan, flow_estimator), {}

    def previews(index: int) -> Iterator[Preview]:
        slices[index] = yield from pipeline.run(index, settings, chosen, motions.get(index))

    for number, index in enumerate(order):
        for preview in previews(index):
            if progress:
                progress((number + preview.fraction) / len(order), f"Slice {index}: {preview.stage.lower()}")
    return Result(scan.geometry, scan.protocol, settings, slices, scan.patient, scan.fingerprint)
