"""What the canvas shows of a workbench: the comparison, and the views that the user has asked for."""

from typing import Any, Literal, cast, get_args

import numpy as np
from matplotlib import colormaps
from napari import Viewer
from napari.utils import Colormap

from napari_mcmr.app.gui.layers import Layers
from napari_mcmr.app.workbench.inspection import Inspector, Picture, View
from napari_mcmr.app.workbench.model import Topic, Workbench
from napari_mcmr.io.results.report.pictures import busiest_pixel, flow_colours
from napari_mcmr.numerics.quality import longest_flow

Mode = Literal["Side by side", "Swipe", "Flip", "Difference"]
FLOW_VECTORS, FLOW_COLOURS, LINE, SWEEP = "Flow vectors", "Flow colours", "x-t line", "λ sweep"

_ARROW_EVERY, _ARROW_GAIN = 4, 3


def _colormap(name: str) -> Colormap | str:
    if name == "lit":  # the selected shots lie beyond white
        return Colormap(["black", "white", "#ff8c1a"], name=name, controls=[0, 1 / 1.05, 1])
    if name == "order":
        colours = np.vstack([[0, 0, 0, 1], colormaps["turbo"](np.linspace(0.08, 0.95, 32))])
        return Colormap(colours, name=name, controls=np.r_[0, np.linspace(0.1, 1, 32)])
    return Colormap(["#58b6ff", "black", "#ff9a4d"], name=name) if name == "signed" else name


class Canvas:
    def __init__(self, viewer: Viewer, bench: Workbench) -> None:
        self.viewer, self.bench = viewer, bench
        self.layers, self.inspector = Layers(viewer, bench), Inspector(bench)
        self.mode: Mode = "Side by side"
        self.reference = next(
            (name for name in bench.gallery.stacks.arrays if "yours" in name), "uncorrected"
        )
        """The stack that the corrected images are compared with."""
        self.curtain, self.is_flipped = 0.5, False
        self.extras: list[str] = []
        """The further views, in the order in which they were asked for."""
        self.line: np.ndarray | None = None
        """The ends [2, 2] of the x-t profile, in upright pixels."""
        self._limits, self._white = (0.0, 1.0), 0.0
        self._slice = bench.slice
        """Where slider and model last agreed, which tells who has moved since."""
        self._said: object = None
        self._arranged: list[str] = []
        self.rebuild()
        self.layers.go_to(-4, 0)

    def compare(self, **choices: Any) -> None:
        """Change the `mode`, `reference`, `curtain` or `is_flipped`."""
        vars(self).update(choices)
        self.rebuild()

    def flip(self) -> None:
        self.compare(mode="Flip", is_flipped=self.mode != "Flip" or not self.is_flipped)

    def show_extra(self, name: str, is_on: bool) -> None:
        self.extras = [other for other in self.extras if other != name] + [name] * is_on
        if name in get_args(View):
            self.inspector.set_view(cast(View, name), is_on)
        if not is_on:
            self.layers.drop(name)
        self.rebuild()

    def rebuild(self) -> None:
        """Bring back whatever is missing."""
        had_slider = self.layers.position(-3) is not None
        self._show_comparison(is_forced=True)
        if not had_slider:
            self.layers.go_to(-3, self.bench.slice)
        self._show_flow()
        self._show_line()
        self._arrange()

    def poll(self, topics: set[Topic]) -> None:
        bench, layers = self.bench, self.layers
        for name in filter(layers.was_deleted, self.extras):
            self.show_extra(name, False)
        if bench.slice != self._slice:
            layers.go_to(-3, bench.slice)
        elif (index := layers.position(-3)) is not None:
            bench.go_to(index)
        self._slice = bench.slice
        if "slice" in topics and {"Residual", "Image phase"} & set(self.extras):
            bench.restore_details()
        if "images" in topics or ("slice" in topics and self.mode == "Difference"):
            self._show_comparison()
        if topics & {"results", "slice"} and {FLOW_VECTORS, FLOW_COLOURS} & set(self.extras):
            self._show_flow()
            self._arrange()
        if "sweep" in topics:
            self._show_sweep()
        if self.inspector.poll():
            for view, picture in self.inspector.pictures.items():
                self._show_picture(view, picture)
            self._arrange()
        said = bench.task, self.swept_strength, layers.was_deleted("corrected")
        if self._said != said or topics:
            self._said = said
            layers.say(self._status())

    def _status(self) -> str:
        bench, strength = self.bench, self.swept_strength
        if self.layers.was_deleted("corrected"):
            state = "press Correct to get its layers back"
        elif bench.slice not in bench.gallery.stacks.loaded:
            state = "reading…" if bench.task else "not read"
        elif bench.gallery.is_current(bench.slice):
            state = bench.gallery.results[bench.slice].figures.verdict
        elif bench.task not in (None, "reading"):
            state = "working…"
        else:
            state = "out of date" if bench.slice in bench.gallery.results else "press Correct"
        return f"Slice {bench.slice}: {state}" + (f"   Sweep: λ × {strength:.3g}" if strength else "")

    @property
    def swept_strength(self) -> float | None:
        """The λ at which the sweep's slider stands."""
        layer, sweep = self.layers.get(SWEEP), self.bench.gallery.sweep
        if layer is None or sweep is None:
            return None
        return sweep.strengths[int(np.clip(self.layers.position(-layer.ndim) or 0, 0, len(sweep.images) - 1))]

    @property
    def limits(self) -> tuple[float, float]:
        return self._limits

    def _share_limits(self, limits: tuple[float, float]) -> None:
        """One contrast for all grey images, whichever the user changes."""
        self._limits = limits
        for layer in filter(None, map(self.layers.get, ("reference", "corrected", SWEEP))):
            if not np.allclose(layer.contrast_limits, limits, 1e-6, 0):
                layer.contrast_limits = limits

    def _link(self, layer: Any, limits: tuple[float, float]) -> None:
        layer.events.contrast_limits.disconnect(self._on_contrast)
        layer.contrast_limits_range = (0, max(2 * self._white, limits[1]))
        layer.contrast_limits = limits
        layer.events.contrast_limits.connect(self._on_contrast)

    def _on_contrast(self, event: Any) -> None:
        self._share_limits(tuple(event.source.contrast_limits))

    def _show_comparison(self, is_forced: bool = False) -> None:
        stacks, layers = self.bench.gallery.stacks, self.layers
        is_relit = self._white != stacks.white
        if is_relit:
            is_untouched = np.allclose(self._limits, (0, self._white or 1), 1e-3, 0)
            self._white, self._limits = stacks.white, (0.0, stacks.white) if is_untouched else self._limits
        limits, corrected = self._limits, stacks.arrays["corrected"]
        column = round(self.curtain * (corrected.shape[-1] - 1)) if self.mode == "Swipe" else 0
        for key, name, data, start in (
            ("reference", self.reference, stacks.arrays[self.reference], 0),
            ("corrected", "corrected", corrected[..., column:] if column else corrected, column),
        ):
            is_new = layers.get(key) is None
            if is_forced or not is_new:
                offset = (0, 0, start * stacks.spacing[1])
                layer = layers.put(key, data, offset=offset, name=name, contrast_limits=limits)
                if is_forced and layer.name != name:
                    layer.name = name
                if is_new or is_relit:
                    self._link(layer, limits)
        if self.mode != "Difference":
            layers.drop("difference")
        elif is_forced or layers.get("difference") is not None:
            index, reach = self.bench.slice, 0.25 * (stacks.white or 1)
            difference = stacks.plane("corrected", index) - stacks.plane(self.reference, index)
            options: dict[str, Any] = {"colormap": _colormap("signed"), "contrast_limits": (-reach, reach)}
            layers.put_slice("difference", difference, index, **options)

    def _arrange(self) -> None:
        on_top = [name for name in (FLOW_VECTORS, LINE) if name in self.extras]
        others = [[name] for name in self.extras if name not in on_top]
        cells = {
            "Side by side": [["reference"], ["corrected", *on_top]],
            "Swipe": [["reference", "corrected", *on_top]],
            "Flip": [["reference" if self.is_flipped else "corrected", *on_top]],
            "Difference": [["difference"], ["corrected", *on_top]],
        }[self.mode]
        is_grid = len(cells[-1]) == 1
        self.layers.arrange(cells + others if is_grid else cells[:-1] + others + cells[-1:], is_grid)
        shown = list(filter(self.layers.get, self.extras))
        if self._arranged != shown:  # a new view would take the contrast slider, and a closed one drop it
            self._arranged = shown
            self.viewer.layers.selection.active = self.layers.get(LINE) or self.layers.get("corrected")

    def _show_picture(self, view: View, picture: Picture | None) -> None:
        if picture is None or view not in self.extras:
            self.layers.drop(view)
            return
        geometry, upright = self.bench.document.geometry, self.bench.gallery.stacks.upright
        fov = (
            geometry.grid_fov_mm if picture.is_on_grid else np.multiply(geometry.matrix, geometry.spacing_mm)
        )
        spacing = upright.sizes(np.divide(fov, picture.values.shape[1:]).tolist())
        old = self.layers.get(view)
        if old is not None and old.data.size != picture.values.size:
            self.layers.drop(view)
        values, colours = upright(picture.values), _colormap(picture.colours)
        options = {"contrast_limits": picture.limits, "colormap": colours}
        if picture.colours in ("order", "twilight"):  # a blend of two of these colours would mean a third
            options["interpolation2d"] = "nearest"
        layer = self.layers.put_slice(view, values, picture.slice, spacing, **options)
        if layer.colormap.name != picture.colours:
            layer.colormap, layer.contrast_limits = colours, picture.limits

    def _show_flow(self) -> None:
        bench, layers = self.bench, self.layers
        result = bench.gallery.results.get(bench.slice)
        if result is None or result.flow is None or not {FLOW_VECTORS, FLOW_COLOURS} & set(self.extras):
            return
        flow = bench.gallery.stacks.upright.flow(result.flow)
        longest = longest_flow(result.flow[..., ::2, ::2], result.corrected[..., ::2, ::2]) or 1.0
        if FLOW_COLOURS in self.extras:
            layers.put_slice(FLOW_COLOURS, flow_colours(flow, longest), bench.slice, rgb=True)
        if FLOW_VECTORS in self.extras:
            sparse = np.moveaxis(flow[..., ::_ARROW_EVERY, ::_ARROW_EVERY], 1, -1)
            places = np.argwhere(np.linalg.norm(sparse, axis=-1) > 0.1 * longest)
            arrows = np.zeros((len(places), 2, 4))
            arrows[:, 0, [0, 2, 3]] = places * [1, _ARROW_EVERY, _ARROW_EVERY]
            arrows[:, 0, 1], arrows[:, 1, 2:] = bench.slice, sparse[*places.T] / bench.gallery.stacks.spacing
            options: dict[str, Any] = {
                "edge_color": "#ff9a4d",
                "edge_width": 0.5,
                "vector_style": "arrow",
                "opacity": 1,
            }
            layers.put(FLOW_VECTORS, arrows, "vectors", length=_ARROW_GAIN, **options)

    def profile_line(self) -> np.ndarray:
        """The user's newest line or, until there is one, a line through what moves most."""
        if self.line is not None:
            return self.line
        name = "corrected" if self.bench.slice in self.bench.gallery.results else "uncorrected"
        frames = self.bench.gallery.stacks.plane(name, self.bench.slice)
        (down, right), reach = busiest_pixel(frames), frames.shape[2] // 4
        return np.array(
            [[down, max(right - reach, 0)], [down, min(right + reach, frames.shape[2] - 1)]], float
        )

    def _show_line(self) -> None:
        if LINE in self.extras and self.layers.get(LINE) is None:
            options: dict[str, Any] = {"shape_type": "line", "edge_color": "#e8c33a", "edge_width": 1}
            layer = self.layers.put(LINE, [self.profile_line()], "shapes", **options)
            layer.current_edge_color, layer.mode = options["edge_color"], "add_line"
            layer.events.data.connect(self._on_line)

    def _on_line(self, event: Any) -> None:
        if len(shapes := event.source.data) and np.ptp(shapes[-1], axis=0).any():
            self.line = np.array(shapes[-1])[[0, -1]]

    def _show_sweep(self) -> None:
        sweep = self.bench.gallery.sweep
        assert sweep is not None
        self.layers.drop(SWEEP)
        images = self.bench.gallery.stacks.upright(sweep.images)
        layer = self.layers.put_slice(SWEEP, images, sweep.slice, contrast_limits=self._limits)
        self._link(layer, self._limits)
        self.layers.go_to(-layer.ndim, len(images) // 2)
        self.show_extra(SWEEP, True)

    def close(self, keep_layers: bool, wait: bool) -> None:
        self.inspector.close(wait)
        self.layers.close(keep_layers)
