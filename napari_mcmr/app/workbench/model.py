"""The state of the workbench for one scan. Only the thread that calls `poll` ever touches it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from napari_mcmr.app.workbench.documents import Document
from napari_mcmr.app.workbench.edits import Edits, Fill, Shot
from napari_mcmr.app.workbench.history import History, State
from napari_mcmr.app.workbench.jobs import Jobs, Request
from napari_mcmr.app.workbench.runner import Job, Runner, run_now
from napari_mcmr.app.workbench.snapshots import Snapshot, export_table, name_of
from napari_mcmr.app.workbench.stacks import Stacks
from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, SliceResult
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import Exports, FilterSettings, Settings
from napari_mcmr.engine.pipeline import Pipeline, check_method, slice_order
from napari_mcmr.io.files.drafts import whole_file
from napari_mcmr.io.formats.motion_table import read_motion, write_motion
from napari_mcmr.numerics.devices import choose_device
from napari_mcmr.research.evaluation.truth import Score

Topic = Literal["images", "motion", "results", "settings", "selection", "slice", "stacks", "sweep"]
Task = Literal["reading", "warming", "one slice", "all slices", "saving"]

_DEBOUNCE_S, _IDLE_S = 0.04, 0.5
_SWEEP = (0.1, 0.3, 1.0, 3.0, 10.0)


class Sweep(NamedTuple):
    slice: int
    strengths: Sequence[float]
    images: np.ndarray
    """Magnitudes [λ, frame, read, phase]."""


class Workbench:
    def __init__(self, document: Document, siblings: Sequence[Document] = ()) -> None:
        """`siblings` are all the images of the document's file."""
        self.document, self.siblings = document, list(siblings) or [document]
        self._saved = State(document.settings, document.edits)
        self.history = History(self._saved)
        self.device = "auto"
        self.slice = min(
            document.results or range(document.geometry.slices),
            key=lambda index: abs(index - document.geometry.slices // 2),
        )
        self.selection: set[Shot] = set()
        self.stacks = Stacks(document.geometry, document.protocol.frames)
        self.results: dict[int, SliceResult] = {}
        self.scores: dict[int, Score] = {}
        self.kept: dict[str, Snapshot] = {}
        self.sweep: Sweep | None = None
        self.draft_motion: dict[int, Motion] = {}
        """The motion of the slice that is being estimated."""
        self.progress = (0.0, "")
        self.messages: list[str | Exception] = []
        """Notices and errors that the user has yet to see."""
        self._estimates = {self._estimate_key(): dict(document.estimates)}
        self._recipes: dict[int, object] = {}
        self._changed: set[Topic] = set()
        self._runner, self._pipeline = Runner(self._fail), Pipeline(document.scan) if document.scan else None
        self._task: Task = "reading"
        self._is_live, self._is_resting, self._warm_slice = bool(document.results), False, -1
        for index, result in document.results.items():
            self.take_result(index, result, self.request.recipe(index), None)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # napari copies a layer's metadata, where this is kept

    # What is known

    @property
    def state(self) -> State:
        return self.history.state

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def scan(self) -> Scan:
        if self.document.scan is None:
            raise InputError("This needs the raw file, which was not found; use Locate raw file.")
        return self.document.scan

    def _estimate_key(self) -> object:
        return self.settings.coils, self.settings.motion

    @property
    def request(self) -> Request:
        return Request(*self.state, self._estimates.setdefault(self._estimate_key(), {}))

    def motions(self) -> dict[int, Motion]:
        """The motion that is applied, for each slice where it is known."""
        request = self.request
        return {
            index: motion
            for index in range(self.document.geometry.slices)
            if (motion := request.motion(index))
        }

    def is_current(self, index: int) -> bool:
        return self._recipes.get(index) == self.request.recipe(index)

    @property
    def task(self) -> Task | None:
        """What the user is waiting for."""
        return self._task if self._runner.is_busy and self._task != "warming" else None

    @property
    def has_unsaved_work(self) -> bool:
        has_snapshots = any(name.startswith("snapshot") for name in self.kept)
        return self.state != self._saved or self.task == "saving" or has_snapshots

    # Running

    def poll(self) -> set[Topic]:
        """Take in what the background has done, and say what changed since the last call."""
        self._runner.poll()
        if not self._runner.is_busy and self._pipeline and not self._is_resting:
            self._use_idle_time()
        changed, self._changed = self._changed, set()
        return changed

    def wait(self) -> None:
        """For scripts and tests: poll until the running job is done."""
        while self.task:
            self._runner.poll()
            time.sleep(0.005)

    def _use_idle_time(self) -> None:
        if blank := self._blank_slices():
            self._start("reading", self._jobs().load(blank))
        elif (
            self._warm_slice != self.slice
            and self.document.protocol.kind == "tse"
            and self.is_current(self.slice)
        ):
            self._warm_slice = self.slice
            self._start("warming", self._jobs().warm_up(self.slice), _IDLE_S)

    def _order(self) -> list[int]:
        return sorted(slice_order(self.scan), key=lambda index: index != self.slice)

    def _blank_slices(self) -> list[int]:
        return [index for index in self._order() if index not in self.stacks.loaded]

    def _jobs(self) -> Jobs:
        return Jobs(self, self.document, self._pipeline or Pipeline(self.scan), self.request, self.device)

    def _start(self, task: Task, job: Job, delay_s: float = 0.0) -> None:
        self.cancel()
        self._task, self._is_resting, self.progress = task, False, (0.0, "")
        self._runner.start(job, delay_s)

    def show_first_picture(self) -> None:
        """Load the visible slice here and now."""
        if self.slice not in self.stacks.loaded:
            run_now(self._jobs().load([self.slice]))

    def correct(self, all_slices: bool = True, delay_s: float = 0.0) -> None:
        """Bring the visible slice up to date and then, if asked, the others."""
        order = [index for index in self._order()[: None if all_slices else 1] if not self.is_current(index)]
        self._is_live, self._warm_slice = True, order[-1] if order else self._warm_slice
        self._start(
            "all slices" if all_slices else "one slice",
            self._jobs().correct(order, self._blank_slices()),
            delay_s,
        )

    def restore_details(self) -> None:
        """A result from a folder lacks its phase and its lines' residuals: compute the visible one again."""
        if self.slice in self.results and self.results[self.slice].line_residuals is None and not self.task:
            self._recipes.pop(self.slice, None)
            self.correct(all_slices=False)

    def cancel(self) -> None:
        """Stop, and take back what the unfinished slice had shown."""
        self._runner.cancel()
        self._is_resting, self.draft_motion = True, {}
        for index in self.stacks.take_previewed():
            self.stacks.show(
                "corrected", index, self.results[index].corrected if index in self.results else None
            )
            self._changed.add("images")
        self._changed |= {"motion", "results"}

    def close(self, wait: bool = True) -> None:
        self.cancel()
        self._runner.close(wait)

    def discard(self) -> None:
        """Give back the memory of a closed scan now. Widgets that are yet to be deleted still refer to it."""
        self._pipeline, self.sweep = None, None
        for held in (self.results, self.scores, self.stacks.arrays):
            held.clear()

    def _fail(self, error: Exception) -> None:
        self.cancel()
        self.messages.append(error)

    def go_to(self, index: int) -> None:
        if index != self.slice and index in range(self.document.geometry.slices):
            self.slice = index
            self._changed.add("slice")
            if all(own != index for own, _ in self.selection):  # an edit must not land out of sight
                self.select(set())
            if index not in self.stacks.loaded and self.task in (None, "reading") and self._pipeline:
                self._start("reading", self._jobs().load(self._blank_slices()), _DEBOUNCE_S)

    def sweep_strength(self) -> None:
        self._require_free()
        self._is_live = True  # so that a change of settings supersedes it
        strengths = sorted(
            {float(np.clip(self.settings.image.strength * factor, 1e-3, 1e3)) for factor in _SWEEP}
        )
        self._start("one slice", self._jobs().sweep(self.slice, strengths))

    def save(self, folder: Path, overwrite: bool = False, exports: Exports | None = None) -> None:
        """Bring all slices up to date and write the result folder, in the background."""
        exports = exports or Exports()
        lacks_phase = [
            index
            for index, part in self.results.items()
            if (exports.phase or exports.cfl) and not np.iscomplexobj(part.corrected)
        ]
        stale = [index for index in self._order() if not self.is_current(index) or index in lacks_phase]
        self._is_live = True
        self._start("saving", self._jobs().save(folder, overwrite, exports, stale, dict(self.results)))

    # Changing

    def _rerun(self) -> None:
        """After a change: bring what the user is looking at up to date."""
        self._changed |= {"settings", "motion", "results"}
        if self._is_live:
            self.correct(self.task == "all slices", _DEBOUNCE_S)

    def _commit(self, state: State, gesture: object = None) -> None:
        self._require_free()
        if self.history.add(state, gesture):
            self._rerun()

    def _require_free(self) -> None:
        self._changed.add("settings")  # so that a form goes back if the change is refused
        if self.scan and self.task == "saving":
            raise InputError("The result is being saved; wait for that, or cancel it.")

    def undo(self, is_back: bool = True) -> None:
        self._require_free()
        if self.history.step(is_back):
            self._rerun()

    def redo(self) -> None:
        self.undo(is_back=False)

    def change(self, **changes: Any) -> None:
        """Change settings by name."""
        self._require_free()
        settings = self.settings.replace(**changes)
        check_method(self.scan, settings)
        self._commit(State(settings, self.state.edits), gesture=tuple(changes))

    def use_device(self, name: str) -> None:
        self._require_free()
        choose_device(name)
        self.device = name
        self._recipes.pop(self.slice, None)
        self._rerun()

    def _edit(self, edits: Edits, gesture: object = None, **changes: Any) -> None:
        if self.settings.motion.method == "sense":
            raise InputError("The method sense has no motion to edit; choose joint.")
        self._commit(State(self.settings.replace(**changes), edits), gesture)

    def _applied(self, index: int) -> Motion:
        if (motion := self.request.motion(index)) is None:
            raise InputError(f"Slice {index} has no motion yet; press Correct first.")
        return motion

    def select(self, shots: set[Shot]) -> None:
        self.selection = shots
        self._changed.add("selection")

    def _selected(self) -> set[Shot]:
        if not self.selection:
            raise InputError("Select shots first: click a point in the motion plot, or drag across several.")
        return self.selection

    def set_value(self, shots: set[Shot], axis: int, value: float) -> None:
        """Set the rotation (axis 0), the read shift (1) or the phase shift (2)."""
        if any(self.state.edits.weights.get(shot) == 0 for shot in shots):
            self._changed.add("selection")
            raise InputError("A rejected shot follows its neighbours; restore it to give it a pose.")
        limit = self.document.geometry.largest_pose[axis]
        value = min(max(value, -limit), limit)
        poses = {
            (index, shot): np.where(np.arange(3) == axis, value, self._applied(index).poses[shot])
            for index, shot in shots
        }
        self._edit(self.state.edits.with_poses(poses), gesture=(frozenset(shots), axis))

    def fill(self, how: Fill) -> None:
        self._edit(self.state.edits.filled(self._selected(), how, self._applied))

    def set_weight(self, weight: float) -> None:
        """0 rejects the selected shots, and 1 restores them."""
        self._edit(self.state.edits.weighted(self._selected(), weight, self._applied))

    def use_as_reference(self) -> None:
        """Show the head in the mean pose of the selected shots."""
        pose = np.mean([self._applied(index).poses[shot] for index, shot in self._selected()], 0)
        self._edit(replace(self.state.edits, reference=tuple(self.state.edits.uncounted(pose))))

    def reset(self) -> None:
        """Drop all edits, and the smoothing. It can be undone."""
        self._commit(State(self.settings.replace(excluded_frames=(), **dict(FilterSettings())), Edits()))

    def estimate_again(self) -> None:
        """Estimate the visible slice's motion anew, from the edited motion."""
        self._applied(self.slice)
        self._edit(self.state.edits)
        self._start("one slice", self._jobs().estimate_again(self.slice))

    def import_motion(self, path: Path) -> None:
        motions = read_motion(path, self.scan)
        self._is_live = True
        is_whole = len(motions) == self.document.geometry.slices  # it is then applied as it is
        self._edit(self.state.edits.based_on(motions), **dict(FilterSettings()) if is_whole else {})

    def export_motion(self, path: Path) -> None:
        self._applied(self.slice)
        with whole_file(path) as draft:
            write_motion(draft, self.motions())
        self.messages.append(f"Wrote {path.name}.")

    def _current_results(self) -> dict[int, SliceResult]:
        """Only slices that are up to date, so that the name of the settings is true of them all."""
        if not self.is_current(self.slice):
            raise InputError("This slice is not up to date; press Correct, or wait for it.")
        return {index: part for index, part in self.results.items() if self.is_current(index)}

    def keep_snapshot(self) -> str:
        results = self._current_results()
        name = self.stacks.keep(name_of(self.settings), {n: part.corrected for n, part in results.items()})
        self.kept[name] = Snapshot.of(results, self.scores)
        self._changed.add("stacks")
        if len(results) < (slices := self.document.geometry.slices):
            self.messages.append(f"Kept {len(results)} of {slices} slices; press Correct first to keep all.")
        return name

    def compared(self) -> dict[str, Snapshot]:
        """The snapshots and then, unless it is one of them, the present result."""
        present = Snapshot.of(self._current_results(), self.scores)
        return self.kept | ({} if present in self.kept.values() else {"corrected": present})

    def title(self, name: str) -> str:
        """What a stack is called in an export."""
        return f"{name}: {name_of(self.settings)}" if name == "corrected" else name

    def export_figures(self, path: Path) -> None:
        export_table(path, {self.title(name): snapshot for name, snapshot in self.compared().items()})
        self.messages.append(f"Wrote {path.name}.")

    # What jobs hand in

    def take_progress(self, share: float, text: str) -> None:
        self.progress = share, text

    def take_uncorrected(self, index: int, image: np.ndarray) -> None:
        self.stacks.show("uncorrected", index, image)
        self._changed.add("images")

    def take_preview(self, index: int, image: np.ndarray | None, motion: Motion | None) -> None:
        if image is not None:
            self.stacks.preview(index, image)
            self._changed.add("images")
        if motion is not None:
            self.draft_motion = {index: motion}
            self._changed.add("motion")

    def take_estimate(self, index: int, estimate: Estimate) -> None:
        self.request.estimates[index], self.draft_motion = estimate, {}
        self._changed.add("motion")

    def take_new_estimate(self, index: int, motion: Motion) -> None:
        self.draft_motion = {}
        self._edit(self.state.edits.based_on({index: motion}))

    def take_result(self, index: int, result: SliceResult, recipe: object, marks: Score | None) -> None:
        self.results[index], self._recipes[index] = result, recipe
        self.stacks.show("uncorrected", index, result.uncorrected)
        self.stacks.show("corrected", index, result.corrected)
        self.stacks.settle_white(index)
        if marks:
            self._changed |= set() if self.scores else {"stacks"}
            self.scores[index] = marks
            self.stacks.show("truth", index, marks.image)
        self._changed |= {"images", "results", "motion"}

    def take_sweep(self, index: int, strengths: Sequence[float], images: np.ndarray) -> None:
        self.sweep = Sweep(index, strengths, images)
        self._changed.add("sweep")

    def take_saved(self, folder: Path, request: Request) -> None:
        self._saved = State(request.settings, request.edits)
        # The file's other images can be chosen, and this one again after them.
        number, (settings, edits) = self.siblings.index(self.document), self._saved
        saved: dict[str, Any] = {
            "estimates": request.estimates,
            "results": dict(self.results),
            "folder": folder,
        }
        self.document = self.siblings[number] = replace(
            self.document, settings=settings, edits=edits, **saved
        )
        self.messages.append(f"Saved the result in {folder}.")
