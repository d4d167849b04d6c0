"""A workbench for MRI motion correction.

scan = napari_mcmr.read("scan.h5")
result = napari_mcmr.correct(scan)
result.save("out")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_mcmr.app.notebook import view
    from napari_mcmr.data.errors import InputError
    from napari_mcmr.data.motion import Motion
    from napari_mcmr.data.scan import Scan
    from napari_mcmr.data.settings import Settings
    from napari_mcmr.data.trajectory import Trajectory
    from napari_mcmr.engine.correct import correct
    from napari_mcmr.engine.physics import physics
    from napari_mcmr.io.raw.arrays import from_arrays
    from napari_mcmr.io.reader import read, read_all
    from napari_mcmr.io.results.result import Result

__all__ = [
    "InputError",
    "Motion",
    "Result",
    "Scan",
    "Settings",
    "Trajectory",
    "correct",
    "from_arrays",
    "physics",
    "read",
    "read_all",
    "view",
]

_HOMES = {
    "InputError": "data.errors",
    "Motion": "data.motion",
    "Result": "io.results.result",
    "Scan": "data.scan",
    "Settings": "data.settings",
    "correct": "engine.correct",
    "physics": "engine.physics",
    "Trajectory": "data.trajectory",
    "from_arrays": "io.raw.arrays",
    "read": "io.reader",
    "read_all": "io.reader",
    "view": "app.notebook",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that napari's plugin search and `mcmr --help` never wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
