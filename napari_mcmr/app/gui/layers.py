"""Our layers in a viewer, and their places on the canvas. The user may delete any of them at any time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari import Viewer
from napari.components.overlays import TextOverlay
from qtpy.QtCore import QTimer

from napari_mcmr.app.gui import TAG
from napari_mcmr.app.workbench.model import Workbench

_EDGES = ("top_center", "bottom_center", "middle_left", "middle_right")
_FONT_SIZE = 9


class Layers:
    """Axes are [λ, frame, slice, down, right], less those in front that a layer lacks."""

    def __init__(self, viewer: Viewer, bench: Workbench) -> None:
        self.viewer, self.bench = viewer, bench
        self._layers: dict[str, Any] = {}
        self._offsets: dict[str, np.ndarray] = {}
        self._places: dict[str, float] = {}
        self._arrangement: object = None
        self._grid = viewer.canvas.grid.model_dump()
        self._texts = {
            position: TextOverlay(text=side, position=position, box=False, color="#e8c33a")
            for position, side in zip(_EDGES, bench.gallery.stacks.upright.edges, strict=True)
        } | {"bottom_left": TextOverlay(position="bottom_left")}
        for position, overlay in self._texts.items():
            overlay.update({"visible": True, "font_size": _FONT_SIZE})
            viewer.canvas.overlays[f"{TAG}_{position}"] = overlay

    def get(self, key: str) -> Any:
        layer = self._layers.get(key)
        return layer if layer is not None and layer in self.viewer.layers else None

    def was_deleted(self, key: str) -> bool:
        return key in self._layers and self.get(key) is None

    def put(
        self,
        key: str,
        data: Any,
        kind: str = "image",
        spacing: Sequence[float] | None = None,
        offset: Sequence[float] = (0, 0, 0),
        **options: Any,
    ) -> Any:
        """Add a layer with `options`, or give it new data. `offset` is its slice, and its corner in mm."""
        layer, spacing = self.get(key), spacing or self.bench.gallery.stacks.spacing
        if layer is None:
            options = {"name": key, "metadata": {TAG: self.bench}, **options}
            if kind == "image":
                options = {"rgb": False, "interpolation2d": "linear", **options}
            dimensions = np.shape(data)[-1] if kind != "image" else data.ndim - options["rgb"]
            scale = (1,) * (dimensions - 2) + tuple(spacing)
            layer = self._layers[key] = getattr(self.viewer, f"add_{kind}")(data, scale=scale, **options)
            self._label_axes()
        elif layer.data is data:
            layer.refresh(extent=False)
        else:
            layer.data = data
        self._offsets[key] = np.array(offset, float)
        self._move(key)
        return layer

    def put_slice(
        self, key: str, values: np.ndarray, index: int, spacing: Sequence[float] | None = None, **options: Any
    ) -> Any:
        """Upright `values` [..., frame, down, right] of one slice, centred on the image."""
        stacks, after = self.bench.gallery.stacks, int(options.get("rgb", False))
        spacing, size = spacing or stacks.spacing, values.shape[values.ndim - 2 - after :][:2]
        corner = (np.array(stacks.shape) - 1) * stacks.spacing / 2 - (np.array(size) - 1) * spacing / 2
        has_frames = values.shape[-3 - after] > 1
        data = np.expand_dims(values, -3 - after) if has_frames else values
        return self.put(key, data, spacing=spacing, offset=(index, *corner), **options)

    def drop(self, key: str) -> None:
        if (layer := self.get(key)) is not None:
            self.viewer.layers.remove(layer)
            self._label_axes()
        if (layer := self._layers.pop(key, None)) is not None:
            layer.metadata.pop(TAG, None)  # napari may hold on to a layer, which must not keep the scan

    def _label_axes(self) -> None:
        names = ["λ"] + ["frame"] * (self.bench.gallery.stacks.frames > 1) + ["slice", "down", "right"]
        if 3 <= self.viewer.dims.ndim <= len(names):
            self.viewer.dims.axis_labels = names[-self.viewer.dims.ndim :]

    def _move(self, key: str) -> None:
        layer = self._layers[key]
        translate = np.r_[np.zeros(layer.ndim), self._offsets[key] + [0, 0, self._places.get(key, 0)]]
        if not np.array_equal(layer.translate, translate[-layer.ndim :]):
            layer.translate = translate[-layer.ndim :]

    def arrange(self, cells: Sequence[Sequence[str]], is_grid: bool) -> None:
        """Lay out cells of layers. napari's grid takes one layer a cell; fuller cells are set in a row."""
        cells = [kept for cell in cells if (kept := [key for key in cell if self.get(key) is not None])]
        stacks, layers = self.bench.gallery.stacks, self.viewer.layers
        width = 0 if is_grid else 1.03 * stacks.shape[1] * stacks.spacing[1]
        self._places = {key: number * width for number, cell in enumerate(cells) for key in cell}
        for key in self._places:
            self._move(key)
        order = [self._layers[key] for key in self._places]
        if [layer for layer in layers if layer in order] != order:
            for layer in order:
                layers.move(layers.index(layer), len(layers))
        for key, layer in self._layers.items():
            if layer.visible != (key in self._places):
                layer.visible = key in self._places
            is_named = is_grid or key in ("reference", "corrected")
            position = "top_left" if is_grid or key != "corrected" else "top_right"
            if is_grid and len(cells) in (2, 4):  # clear of the orientation's letter between the cells
                position = "top_center"
            layer.name_overlay.update({"visible": is_named, "position": position, "font_size": _FONT_SIZE})
        shape = (1, -1) if len(cells) <= 3 else (2, -1)
        self.viewer.canvas.grid.update({"enabled": is_grid and len(cells) > 1, "shape": shape, "stride": 1})
        if self._arrangement != (arrangement := (len(cells), is_grid or len(cells) == 1)):
            self._arrangement = arrangement
            self.fit()

    def fit(self, delay_ms: int = 0) -> None:
        """Show everything, once the canvas has its new cells and size."""
        QTimer.singleShot(delay_ms, lambda: self._texts and self.viewer.reset_view())

    def say(self, text: str) -> None:
        self._texts["bottom_left"].text = text

    def position(self, axis: int) -> int | None:
        """Where the slider of an axis stands, counted from the end."""
        dims = self.viewer.dims
        return round(dims.point[axis]) if dims.ndim >= -axis and self.get("corrected") is not None else None

    @property
    def frame(self) -> int:
        return int(np.clip(self.position(-4) or 0, 0, self.bench.gallery.stacks.frames - 1))

    def go_to(self, axis: int, position: int) -> None:
        if self.position(axis) not in (None, position):
            self.viewer.dims.set_point(self.viewer.dims.ndim + axis, position)

    def close(self, keep_layers: bool) -> None:
        while self._texts:
            self.viewer.canvas.overlays.pop(f"{TAG}_{self._texts.popitem()[0]}")
        if keep_layers:
            return
        for key in list(self._layers):
            self.drop(key)
        for layer in self.viewer.layers:  # the user's copies are theirs
            if layer.metadata.get(TAG) is self.bench:
                del layer.metadata[TAG]
        self.viewer.canvas.grid.update(self._grid)
