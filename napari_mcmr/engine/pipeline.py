"""The stages joined: prepare, estimate motion, edit motion, reconstruct, assess."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from napari_mcmr.calibration.prepare import prepare
from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, Preview, SliceResult
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import METHODS, FilterSettings, Settings
from napari_mcmr.engine.given import GivenMotion, given_motion
from napari_mcmr.engine.pool import SliceRunner, slices_at_once
from napari_mcmr.io.results.result import Result
from napari_mcmr.methods.cine.flow import FlowEstimator
from napari_mcmr.methods.cine.stages import CineSlice
from napari_mcmr.methods.head.filters import filter_motion
from napari_mcmr.methods.head.stages import RigidSlice
from napari_mcmr.methods.head.timeline import Prior, Timeline
from napari_mcmr.numerics.devices import choose_device
from napari_mcmr.numerics.memory import reuse_freed_memory

Stage = Generator[Preview, None, SliceResult]


class Pipeline:
    """Runs the stages on one scan. It keeps those of the latest slice only."""

    def __init__(self, scan: Scan, flow_estimator: FlowEstimator | None = None) -> None:
        reuse_freed_memory()
        self.scan, self.flow_estimator = scan, flow_estimator
        self._latest: tuple[object, RigidSlice | CineSlice] | None = None

    def stages(self, index: int, settings: Settings, device: torch.device) -> RigidSlice | CineSlice:
        key = index, settings.coils, device
        if self._latest is None or self._latest[0] != key:
            self._latest = None  # free one slice before loading the next
            kind = CineSlice if self.scan.kind == "cine" else RigidSlice
            self._latest = key, kind(self.scan, index, prepare(self.scan, index, settings.coils, device))
        return self._latest[1]

    def estimate(
        self, index: int, settings: Settings, device: torch.device, prior: Prior
    ) -> Generator[Preview, None, Estimate]:
        """A TSE slice's motion, before the filters."""
        stages = self.stages(index, settings, device)
        assert isinstance(stages, RigidSlice)
        return (yield from stages.estimate(prior, settings.motion))

    def run(
        self, index: int, settings: Settings, device: torch.device, motion: Motion | None = None
    ) -> Stage:
        """One slice's result. A TSE slice needs its motion, which is applied as it is."""
        yield Preview("Reading", 0.0)
        stages = self.stages(index, settings, device)
        if isinstance(stages, CineSlice):
            return (yield from stages.reconstruct(settings, self.flow_estimator))
        assert motion is not None
        return (yield from stages.reconstruct(motion, settings.image, settings.motion.method != "sense"))


def check_method(scan: Scan, settings: Settings) -> None:
    if (method := settings.motion.method) not in METHODS[scan.kind]:
        kind = "a TSE scan" if scan.kind == "tse" else "a cine"
        raise InputError(
            f"The method {method} is not for {kind}; use one of {', '.join(METHODS[scan.kind])}."
        )


def slice_order(scan: Scan, chosen: Sequence[int] | None = None) -> list[int]:
    """From the middle outwards: the slices with the most signal start the timeline."""
    count = scan.geometry.slices
    for index in chosen or ():
        if index not in range(count):
            raise InputError(f"There is no slice {index}: the scan's slices are 0 to {count - 1}.")
    return sorted(set(chosen or range(count)), key=lambda index: (abs(index - count // 2), index))


def waves(order: Sequence[int]) -> list[Sequence[int]]:
    """Groups of 1, 2, 4, 8 ... slices. Each starts from the groups before it, so its own can run together."""
    return [order[2**power - 1 : 2 ** (power + 1) - 1] for power in range(len(order).bit_length())]


def prior_for(scan: Scan, index: int, estimates: Mapping[int, Estimate]) -> Prior:
    """What the timeline of the trusted estimates expects of a slice."""
    step = float(np.linalg.norm(scan.geometry.slice_step_mm))
    trusted = {own * step: estimates[own].motion for own in sorted(estimates) if estimates[own].is_trusted}
    return Timeline(trusted).predict(index * step, scan.shot_times(index))


def correct(
    scan: Scan,
    settings: Settings | None = None,
    *,
    motion: GivenMotion | None = None,
    flow_estimator: FlowEstimator | None = None,
    device: str = "auto",
    progress: Callable[[float, str], None] | None = None,
    **changes: Any,
) -> Result:
    """Estimate a scan's motion, and reconstruct it with and without.

    Args:
        scan: From `read` or `from_arrays`.
        settings: Where to start from, if not the defaults.
        motion: TSE: what to apply instead of our estimate. A `motion.csv`, a dict with each slice's poses
            [shot, 3] or `Motion`, or your own estimator, which gives those for the scan and a slice's index.
        flow_estimator: Cine: your own `FlowEstimator`, in place of the one that the settings name.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: Called often with the share that is done and a description.
        changes: Any settings by name, such as `method="sense"`, `strength=2` or `slices=[3, 4]`.
    """
    settings = (
        (settings or Settings()).replace(**changes).model_copy(update={"read": scan.read_settings.portable()})
    )
    chosen, order = choose_device(device), slice_order(scan, settings.run.slices)
    check_method(scan, settings)
    given = {} if motion is None else given_motion(scan, motion, order)
    # A saved motion has been through its saved filters already, so only those named here act on it.
    filters = FilterSettings(**{name: value for name, value in settings.filter if name in changes})
    motions = {index: filter_motion(own, filters) for index, own in given.items()}
    estimates: dict[int, Estimate] = {}
    shares: dict[int, float] = {}

    def work(index: int, device: torch.device) -> Stage:
        pipeline, applied = Pipeline(scan, flow_estimator), motions.get(index)
        if scan.kind == "tse" and applied is None:
            estimates[index] = yield from pipeline.estimate(index, settings, device, priors[index])
            applied = filter_motion(estimates[index].motion, settings.filter)
        return (yield from pipeline.run(index, settings, device, applied))

    def report(index: int, preview: Preview) -> None:
        shares[index] = preview.fraction
        if progress:
            progress(sum(shares.values()) / len(order), f"Slice {index}: {preview.stage.lower()}")

    # A user's estimator may keep state from call to call, so it sees one slice at a time.
    at_once = 1 if flow_estimator else min(slices_at_once(scan, chosen), len(order))
    runner = SliceRunner(chosen, at_once, report)
    slices: dict[int, SliceResult] = {}
    for wave in waves(order) if scan.kind == "tse" and not motions else [order]:
        priors = {index: prior_for(scan, index, estimates) for index in wave}
        slices |= runner.run(work, wave)
    return Result(scan.geometry, scan.protocol, settings, slices, scan.patient, scan.fingerprint)
