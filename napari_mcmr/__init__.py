"""A workbench for MRI motion correction.

scan = napari_mcmr.read("scan.h5")
result = napari_mcmr.correct(scan)
result.save("out")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_mcmr.errors import InputError
    from napari_mcmr.io.arrays import from_arrays
    from napari_mcmr.io.reader import read, read_all
    from napari_mcmr.motion import Motion
    from napari_mcmr.notebook import view
    from napari_mcmr.pipeline import correct
    from napari_mcmr.result import Result
    from napari_mcmr.scan import Scan
    from napari_mcmr.settings import Settings

__all__ = [
    "InputError",
    "Motion",
    "Result",
    "Scan",
    "Settings",
    "correct",
    "from_arrays",
    "read",
    "read_all",
    "view",
]

_HOMES = {
    "InputError": "errors",
    "Motion": "motion",
    "Result": "result",
    "Scan": "scan",
    "Settings": "settings",
    "correct": "pipeline",
    "from_arrays": "io.arrays",
    "read": "io.reader",
    "read_all": "io.reader",
    "view": "notebook",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that napari's plugin search and `mcmr --help` never wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
