"""The workbench's computing. Jobs see a frozen request, and reach the model only through their updates."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from napari_mcmr.app.workbench.documents import Document, encode_edits
from napari_mcmr.app.workbench.edits import Edits
from napari_mcmr.app.workbench.runner import Job, Update
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, Preview, SliceResult
from napari_mcmr.data.settings import Exports, Settings
from napari_mcmr.engine.pipeline import Pipeline, prior_for, slice_order, waves
from napari_mcmr.io import locations
from napari_mcmr.io.results.folders import check_target, whole_folder
from napari_mcmr.io.results.result import Result
from napari_mcmr.methods.head.timeline import Prior, align
from napari_mcmr.numerics.devices import choose_device
from napari_mcmr.research.evaluation.truth import Score, score

T = TypeVar("T")

_PREVIEW_EVERY_S = 0.3


@dataclass(frozen=True)
class Request:
    """Everything that decides the images."""

    settings: Settings
    edits: Edits
    estimates: dict[int, Estimate]

    def raw_motion(self, index: int) -> Motion | None:
        if index in self.edits.bases and self.settings.motion.method != "sense":
            return self.edits.bases[index]
        return self.estimates[index].motion if index in self.estimates else None

    def motion(self, index: int) -> Motion | None:
        """What is applied to a slice, once it is known. Method sense takes no edits."""
        raw = self.raw_motion(index)
        if raw is None or self.settings.motion.method == "sense":
            return raw
        return self.edits.apply(index, raw, self.settings.filter)

    def recipe(self, index: int) -> object:
        """Equal recipes give equal images of a slice."""
        settings = self.settings
        return settings.coils, settings.motion, settings.cine, settings.image, self.motion(index)


class Receiver(Protocol):
    def take_progress(self, share: float, text: str) -> None: ...
    def take_uncorrected(self, index: int, image: np.ndarray) -> None: ...
    def take_preview(self, index: int, image: np.ndarray | None, motion: Motion | None) -> None: ...
    def take_estimate(self, index: int, estimate: Estimate) -> None: ...
    def take_new_estimate(self, index: int, motion: Motion) -> None: ...
    def take_result(self, index: int, result: SliceResult, recipe: object, marks: Score | None) -> None: ...
    def take_sweep(self, index: int, strengths: Sequence[float], images: np.ndarray) -> None: ...
    def take_saved(self, folder: Path, request: Request) -> None: ...


class Jobs:
    """Makes the jobs for one request."""

    def __init__(
        self, receiver: Receiver, document: Document, pipeline: Pipeline, request: Request, device: str
    ) -> None:
        self.receiver, self.document, self.pipeline, self.device_name = receiver, document, pipeline, device
        self.request = replace(request, estimates=dict(request.estimates))
        self.finished: dict[int, SliceResult] = {}

    def _relay(
        self, stage: Generator[Preview, None, T], index: int, done: int, total: int, is_shown: bool = True
    ) -> Generator[Update, None, T]:
        """Turn a stage's previews into updates. Only a few are rendered."""
        rendered = -np.inf
        try:
            while True:
                preview = next(stage)
                yield partial(
                    self.receiver.take_progress,
                    (done + preview.fraction) / total,
                    f"Slice {index}: {preview.stage.lower()}",
                )
                if (
                    is_shown
                    and (preview.image or preview.motion)
                    and time.monotonic() > rendered + _PREVIEW_EVERY_S
                ):
                    yield partial(
                        self.receiver.take_preview,
                        index,
                        preview.image() if preview.image else None,
                        preview.motion,
                    )
                    rendered = time.monotonic() if preview.image else time.monotonic() - _PREVIEW_EVERY_S / 2
        except StopIteration as stop:
            return stop.value

    def load(self, order: Sequence[int]) -> Job:
        """The uncorrected picture of some slices."""
        for number, index in enumerate(order):
            yield partial(self.receiver.take_progress, number / len(order), f"Reading slice {index}")
            yield from self._uncorrected(index)

    def _uncorrected(self, index: int) -> Job:
        stages = self.pipeline.stages(index, self.request.settings, choose_device(self.device_name))
        yield None
        yield partial(self.receiver.take_uncorrected, index, stages.uncorrected_image(self.request.settings))

    def _estimate(self, index: int, done: int, total: int) -> Job:
        """A TSE slice's motion, unless it is known. The middle slice comes first: it sets the head pose."""
        request = self.request
        if self.document.protocol.kind == "cine" or request.raw_motion(index) is not None:
            return
        order = slice_order(self.pipeline.scan)
        if not request.estimates and index != order[0]:
            yield from self._estimate(order[0], done, total)
        # As in a fresh run, a slice learns only from the waves before its own.
        earlier = order[: order.index(next(wave[0] for wave in waves(order) if index in wave))]
        known = {own: request.estimates[own] for own in earlier if own in request.estimates}
        prior = prior_for(self.pipeline.scan, index, known or request.estimates)
        stage = self.pipeline.estimate(index, request.settings, choose_device(self.device_name), prior)
        request.estimates[index] = yield from self._relay(stage, index, done, total)
        yield partial(self.receiver.take_estimate, index, request.estimates[index])

    def correct(self, order: Sequence[int], blank: Sequence[int] = ()) -> Job:
        """Bring some slices up to date. Those in `blank` have no picture yet, and get one first."""
        for done, index in enumerate(order):
            yield partial(self.receiver.take_progress, done / len(order), f"Slice {index}")
            if index in blank:
                yield from self._uncorrected(index)
            yield from self._estimate(index, done, len(order))
            result = yield from self._relay(self._run(index, self.request.settings), index, done, len(order))
            marks = score(self.document.truth, index, result) if self.document.truth else None
            self.finished[index] = result
            yield partial(self.receiver.take_result, index, result, self.request.recipe(index), marks)

    def _run(self, index: int, settings: Settings) -> Generator[Preview, None, SliceResult]:
        return self.pipeline.run(index, settings, choose_device(self.device_name), self.request.motion(index))

    def warm_up(self, index: int) -> Job:
        """Fill the pipeline's caches for a slice, so that the next change shows at once."""
        for _ in self._run(index, self.request.settings):
            yield None

    def estimate_again(self, index: int) -> Job:
        motion, raw = self.request.motion(index), self.request.raw_motion(index)
        assert motion is not None and raw is not None
        settings = self.request.settings.replace(method="joint", start="timeline")  # a network takes no start
        stage = self.pipeline.estimate(index, settings, choose_device(self.device_name), Prior.around(motion))
        found = (yield from self._relay(stage, index, 0, 1)).motion
        # The edits must not move the slice out of the head pose that it shares with the others.
        before = Prior(self.request.edits.counted(raw.poses), np.full(len(raw.poses), 0.05))
        found = replace(found, poses=align(found.poses, found.weights, before))
        yield partial(self.receiver.take_new_estimate, index, found)

    def sweep(self, index: int, strengths: Sequence[float]) -> Job:
        yield from self._estimate(index, 0, len(strengths))
        images = []
        for done, strength in enumerate(strengths):
            stage = self._run(index, self.request.settings.replace(strength=strength))
            images.append(
                np.abs((yield from self._relay(stage, index, done, len(strengths), is_shown=False)).corrected)
            )
        yield partial(self.receiver.take_sweep, index, strengths, np.array(images))

    def save(
        self,
        folder: Path,
        overwrite: bool,
        exports: Exports,
        stale: Sequence[int],
        results: dict[int, SliceResult],
    ) -> Job:
        """Bring every slice up to date, and write the result folder with the edits."""
        document, request = self.document, self.request
        check_target(folder, overwrite)
        yield from self.correct(stale)
        yield partial(self.receiver.take_progress, 1.0, "Saving")
        has_motion = request.estimates or request.edits.bases
        patient = document.scan.patient if document.scan else {}
        result = Result(
            document.geometry,
            document.protocol,
            request.settings,
            results | self.finished,
            patient,
            document.fingerprint,
            encode_edits(request.estimates, request.edits) if has_motion else None,
        )
        with whole_folder(folder, overwrite) as draft:
            result.write(draft, exports)
            yield None  # a cancel up to here leaves nothing behind
        if document.path and document.scan:
            locations.remember_scan(document.scan, document.path)
        yield partial(self.receiver.take_saved, folder, request)
