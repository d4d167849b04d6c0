"""What the workbench can open: a raw file, a result folder or a simulation."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from napari_mcmr.app.workbench.edits import Edits, motion_to_json
from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, SliceResult
from napari_mcmr.data.scan import Geometry, Protocol, Scan
from napari_mcmr.data.settings import FilterSettings, Kind, Settings
from napari_mcmr.io import locations
from napari_mcmr.io.reader import choose_image, read_all
from napari_mcmr.io.results.folders import result_folders
from napari_mcmr.io.results.result import Result, Summary
from napari_mcmr.research.simulate.cine import simulate_cine, undersample
from napari_mcmr.research.simulate.common import Simulation
from napari_mcmr.research.simulate.recipes import CineRecipe, TseRecipe
from napari_mcmr.research.simulate.tse import add_motion, simulate_tse

_SAMPLES: dict[str, Kind] = {"sample-tse": "tse", "sample-cine": "cine"}


@dataclass(frozen=True, eq=False)
class Document:
    name: str
    geometry: Geometry
    protocol: Protocol
    scan: Scan | None
    """None for a result whose raw file was not found."""
    fingerprint: str | None = None
    path: Path | None = None
    """The raw file."""
    folder: Path | None = None
    """The result folder that it was opened from."""
    truth: Simulation | None = None
    source: "Document | None" = None
    """What a simulation was made from."""
    settings: Settings = field(default_factory=Settings)
    results: dict[int, SliceResult] = field(default_factory=dict)
    estimates: dict[int, Estimate] = field(default_factory=dict)
    edits: Edits = field(default_factory=Edits)

    @classmethod
    def of(cls, scan: Scan, name: str, **fields: Any) -> Self:
        settings = Settings(read=scan.read_settings.portable())
        return cls(name, scan.geometry, scan.protocol, scan, scan.fingerprint, settings=settings, **fields)

    def with_raw_file(self, path: Path) -> Self:
        """A saved result, joined with the file that it was made from."""
        scans = read_all(path, **locations.with_recalled_files(self.settings.read, path).model_dump())
        if scans[0].fingerprint != self.fingerprint:
            raise InputError(f"{path.name} is not the file that this result was made from.")
        locations.remember(self.fingerprint, path)
        return replace(self, scan=choose_image(scans, self.protocol.label or 0), path=path)


def sample(kind: Kind) -> Document:
    simulation = simulate_tse() if kind == "tse" else simulate_cine()
    name = "Sample: moving brain" if kind == "tse" else "Sample: beating heart"
    return Document.of(replace(simulation.scan, fingerprint=f"sample-{kind}"), name, truth=simulation)


def simulated(document: Document, **recipe: Any) -> Document:
    """A scan with motion added, or undersampled. A simulation is made anew from what it came from."""
    source = document.source or document
    assert source.scan is not None
    if source.fingerprint == "sample-tse":  # the samples are spoilt already
        simulation = simulate_tse(TseRecipe(**recipe))
    elif source.fingerprint == "sample-cine":
        simulation = simulate_cine(CineRecipe(**recipe))
    elif source.protocol.kind == "tse":
        simulation = add_motion(source.scan, TseRecipe(**recipe))
    else:
        simulation = undersample(source.scan, CineRecipe(**recipe))
    return Document.of(simulation.scan, f"Simulated from {source.name}", truth=simulation, source=source)


def open_path(path: Path, **read_settings: Any) -> list[Document]:
    """Every image in a raw file, or every result in a folder."""
    if folders := result_folders(path):
        if len({Summary.load(folder).fingerprint for folder in folders}) > 1:
            raise InputError(f"{path.name} holds the results of several scans; open one of its folders.")
        return [_open_result(folder) for folder in folders]
    return [Document.of(scan, path.name, path=path) for scan in read_all(path, **read_settings)]


def _open_result(folder: Path) -> Document:
    result = Result.load(folder)
    settings = result.settings.replace(slices=None)
    document = Document(
        folder.resolve().name,
        result.geometry,
        result.protocol,
        None,
        result.fingerprint,
        folder=folder,
        settings=settings,
        results=result.slices,
    )
    if result.edits is not None:
        document = replace(document, **_decode_edits(result.edits))
    else:  # motion.csv is all there is, and it has been through the filters already
        estimates = {index: Estimate(motion, is_trusted=True) for index, motion in result.motion.items()}
        document = replace(
            document, estimates=estimates, settings=settings.model_copy(update={"filter": FilterSettings()})
        )
    if result.fingerprint in _SAMPLES:
        source = sample(_SAMPLES[result.fingerprint])
        return replace(document, scan=source.scan, truth=source.truth)
    path = locations.find_raw_file(result.fingerprint, folder) if result.fingerprint else None
    try:
        return document.with_raw_file(path) if path else document
    except InputError:  # its mask or shot table is gone; the images can still be shown
        return document


def encode_edits(estimates: dict[int, Estimate], edits: Edits) -> bytes:
    stored = {
        index: motion_to_json(estimate.motion) | {"is_trusted": estimate.is_trusted}
        for index, estimate in estimates.items()
    }
    return json.dumps({"estimates": stored, "edits": edits.to_json()}).encode()


def _decode_edits(text: bytes) -> dict[str, Any]:
    try:
        stored = json.loads(text)
        estimates = {
            int(index): Estimate(
                Motion(entry["times"], entry["poses"], entry["weights"]), entry["is_trusted"]
            )
            for index, entry in stored["estimates"].items()
        }
        return {"estimates": estimates, "edits": Edits.from_json(stored["edits"])}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"edits.json is damaged ({error}); remove it to open the result without its edits."
        ) from None
