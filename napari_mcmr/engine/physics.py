"""A slice's samples, coil maps and operator as torch objects, for a reconstruction of one's own."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.scan import Scan
from napari_mcmr.data.settings import Settings
from napari_mcmr.engine.engine import Engine
from napari_mcmr.engine.events import Request
from napari_mcmr.engine.schedule import slice_order
from napari_mcmr.io.results.result import Result
from napari_mcmr.numerics.fourier import enlarge, fit_centre, to_image, to_kspace
from napari_mcmr.operators.encoding import Encoding
from napari_mcmr.operators.interface import Operator
from napari_mcmr.operators.warp import Warp


class ToKspace(Operator):
    """An `Encoding`, followed by the Fourier transform along the readout."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    def forward(self, image: Tensor) -> Tensor:
        return to_kspace(self.encoding.forward(image), [-1])

    def adjoint(self, kspace: Tensor) -> Tensor:
        return self.encoding.adjoint(to_image(kspace, [-1]))

    def normal(self, image: Tensor) -> Tensor:
        return self.encoding.normal(image)


@dataclass(frozen=True, eq=False)
class Physics:
    """`operator.forward(image)` should match `kspace`. Everything is complex64, in units of the noise."""

    kspace: Tensor
    """[readout, virtual coil, read]: whitened and centred, times the square root of each readout's weight."""
    readouts: np.ndarray
    """Their rows of the scan's table, with `line`, `frame`, `shot` and `time_s`."""
    maps: Tensor
    """[set, virtual coil, read, phase]."""
    operator: Operator
    """With `forward`, `adjoint` and `normal`."""
    image: Tensor
    """A start: [read, phase], [layer, read, phase] with six parameters, or [frame, set, read, phase] for a
    cine."""
    warp: Operator | None = None
    """For a cine's result: `warp.forward(image.roll(-1, 0))` takes each next frame back onto this one."""


def physics(
    source: Scan | Result, index: int = 0, *, scan: Scan | None = None, device: str = "auto"
) -> Physics:
    """The forward model of one slice.

    Args:
        source: A scan, for plain SENSE; or a result, for its motion and refitted coil maps.
        index: The slice.
        scan: The scan of a result that was opened from its folder.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
    """
    result = source if isinstance(source, Result) else None
    scan = source if isinstance(source, Scan) else scan or source.scan
    if scan is None or (
        result and (scan.geometry, scan.fingerprint) != (result.geometry, result.fingerprint)
    ):
        raise InputError("A result that was opened from its folder needs the scan that it was made from.")
    if result and index not in result.slices:
        raise InputError(f"The result does not hold slice {index}.")
    slice_order(scan, [index])
    method = Engine(scan).method(Request(result.settings if result else Settings(), device))
    encoding, maps, image = method.encoding(index, result.applied if result else {})
    data, warp = encoding.data, None
    if result and (flow_mm := result.slices[index].flow) is not None:
        padded = fit_centre(encoding.weights.new_tensor(flow_mm), scan.geometry.padded_matrix)
        warp = Warp(
            enlarge(padded, data.grid) * padded.new_tensor(np.divide(data.grid, data.fov_mm))[:, None, None]
        )
    kspace = to_kspace(data.samples, [-1]) * encoding.weights.sqrt()[:, None, None]
    return Physics(kspace, data.readouts, maps, ToKspace(encoding), image, warp)
