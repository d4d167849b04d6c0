"""A corrected scan, and its folder."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Figures, SliceResult
from napari_mcmr.data.scan import Geometry, Protocol
from napari_mcmr.data.settings import Exports, Settings
from napari_mcmr.io.formats.bart import write_cfl
from napari_mcmr.io.formats.motion_table import read_saved_motion, write_motion
from napari_mcmr.io.formats.nifti import read_nifti, write_nifti
from napari_mcmr.io.locations import portable_weights
from napari_mcmr.io.results.folders import is_result, whole_folder

Which = Literal["corrected", "uncorrected"]
_IMAGES: tuple[Which, Which] = ("corrected", "uncorrected")


class Summary(BaseModel):
    """`summary.json`. It holds no file name, since those often hold the patient's."""

    software: str
    fingerprint: str | None
    geometry: Geometry
    scan: Protocol
    slices: list[Figures]

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate(json.loads((folder / "summary.json").read_bytes()))
        except (OSError, ValueError):
            raise InputError(f"The result in {folder} is damaged: its summary.json cannot be read.") from None


@dataclass(frozen=True, eq=False)
class Result:
    """Images and motion for all slices of a scan, or for some."""

    geometry: Geometry
    protocol: Protocol
    settings: Settings
    slices: dict[int, SliceResult] = field(repr=False)
    patient: dict[str, str] = field(default_factory=dict, repr=False)
    fingerprint: str | None = None
    edits: bytes | None = field(default=None, repr=False)
    """The workbench's `edits.json`, which stays with the result."""

    @property
    def corrected(self) -> np.ndarray:
        """Magnitude [read, phase, slice], then frame for a cine."""
        return self.magnitude("corrected")

    @property
    def uncorrected(self) -> np.ndarray:
        return self.magnitude("uncorrected")

    @property
    def motion(self) -> dict[int, Motion]:
        """TSE: the motion that was applied, by slice."""
        return {index: part.motion for index, part in self.slices.items() if part.motion is not None}

    @property
    def flow(self) -> np.ndarray | None:
        """Cine: [read, phase, slice, frame, 2], the way to the next frame in mm along read and phase."""
        flows = {index: part.flow for index, part in self.slices.items() if part.flow is not None}
        return self._stack(flows).transpose(3, 4, 0, 1, 2) if flows else None

    @property
    def figures(self) -> list[Figures]:
        return [self.slices[index].figures for index in sorted(self.slices)]

    @property
    def summary(self) -> Summary:
        return Summary(
            software=f"napari-mcmr {version('napari-mcmr')}",
            fingerprint=self.fingerprint,
            geometry=self.geometry,
            scan=self.protocol,
            slices=self.figures,
        )

    @property
    def affine(self) -> np.ndarray:
        """From a voxel of these volumes to LPS coordinates in mm."""
        planes, to_scan = _planes(list(self.slices)), np.eye(4)
        to_scan[2, 2:] = planes.step, planes.start
        return self.geometry.affine() @ to_scan

    def magnitude(self, which: Which) -> np.ndarray:
        return self._volume({index: np.abs(getattr(part, which)) for index, part in self.slices.items()})

    def complex_image(self, which: Which) -> np.ndarray:
        return self._volume({index: getattr(part, which) for index, part in self.slices.items()})

    def _stack(self, parts: dict[int, np.ndarray]) -> np.ndarray:
        blank = np.zeros_like(next(iter(parts.values())))
        return np.stack([parts.get(index, blank) for index in _planes(list(parts))])

    def _volume(self, parts: dict[int, np.ndarray]) -> np.ndarray:
        volume = self._stack(parts).transpose(2, 3, 0, 1)
        return volume if self.protocol.kind == "cine" else volume[..., 0]

    def save(self, folder: str | Path, overwrite: bool = False, **exports: bool) -> None:
        """Write the result folder. It appears whole or not at all.

        `exports` are any of `dicom`, `keep_patient`, `phase` and `cfl`.
        """
        with whole_folder(Path(folder), overwrite) as draft:
            self.write(draft, Exports().replace(**exports))

    def write(self, folder: Path, exports: Exports) -> None:
        """Fill a folder that exists."""
        from napari_mcmr.io.results.report.page import render_report

        def write_volume(name: str, volume: np.ndarray) -> None:
            write_nifti(folder / f"{name}.nii.gz", volume, self.affine, self.protocol.frame_time_s)

        volumes: dict[str, np.ndarray | None] = {"flow": self.flow}
        volumes |= {which: self.magnitude(which) for which in _IMAGES}
        if (exports.phase or exports.cfl) and not all(
            np.iscomplexobj(part.corrected) for part in self.slices.values()
        ):
            raise InputError(
                "A result that was opened from its folder has no phase; correct the raw file again."
            )
        for which in _IMAGES:
            if exports.phase:
                volumes[f"{which}_phase"] = np.angle(self.complex_image(which))
            if exports.cfl:
                write_cfl(folder / f"{which}.cfl", self.complex_image(which))
        if exports.dicom:
            from napari_mcmr.io.formats.dicom import write_dicom

            series: dict[str, np.ndarray] = {which: self.magnitude(which) for which in _IMAGES}
            patient = self.patient if exports.keep_patient else {}
            write_dicom(folder / "dicom", series, self.affine, self.geometry, self.protocol, patient)
        with ThreadPoolExecutor() as pool:  # compression runs beside the report
            jobs = [
                pool.submit(write_volume, name, volume)
                for name, volume in volumes.items()
                if volume is not None
            ]
            page = render_report(self.geometry, self.protocol, self.settings, self.slices)
            for job in jobs:
                job.result()
        (folder / "report.html").write_text(page, encoding="utf-8")
        (folder / "summary.json").write_text(self.summary.model_dump_json(indent=1), encoding="utf-8")
        (folder / "settings.toml").write_text(portable_weights(self.settings).to_toml(), encoding="utf-8")
        if self.edits:
            (folder / "edits.json").write_bytes(self.edits)
        if self.motion:
            write_motion(folder / "motion.csv", self.motion)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a result folder. It needs no raw file; its images are magnitudes."""
        folder = Path(folder)
        if not is_result(folder):
            raise InputError(f"{folder} is not a result folder: it lacks summary.json or corrected.nii.gz.")
        settings, summary = Settings.load(folder / "settings.toml"), Summary.load(folder)
        try:
            volumes = [read_nifti(folder / f"{which}.nii.gz") for which in _IMAGES]
            flow = read_nifti(folder / "flow.nii.gz") if summary.scan.kind == "cine" else None
            motions = read_saved_motion(folder / "motion.csv") if flow is None else {}
            edits = (folder / "edits.json").read_bytes() if (folder / "edits.json").is_file() else None
            planes, slices = _planes([figures.slice for figures in summary.slices]), {}
            for figures in summary.slices:
                plane = planes.index(figures.slice)
                corrected, uncorrected = (
                    np.moveaxis(np.atleast_3d(volume[:, :, plane]), -1, 0) for volume in volumes
                )
                own_flow = None if flow is None else flow[:, :, plane].transpose(2, 3, 0, 1)
                slices[figures.slice] = SliceResult(
                    figures, corrected, uncorrected, motions.get(figures.slice), own_flow
                )
        except InputError:
            raise
        except Exception as error:  # nibabel, gzip and json each have their own
            raise InputError(
                f"The result in {folder} is damaged ({str(error).splitlines()[0][:160]})."
            ) from error
        return cls(summary.geometry, summary.scan, settings, slices, {}, summary.fingerprint, edits)


def _planes(indices: Sequence[int]) -> range:
    """The fewest evenly spaced slices that include the given ones. Any others are left blank."""
    return range(min(indices), max(indices) + 1, int(np.gcd.reduce(np.subtract(indices, min(indices)))) or 1)
