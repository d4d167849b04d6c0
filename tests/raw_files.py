"""ISMRMRD files for tests, written with the format's own data type and nothing from the package."""

from dataclasses import dataclass, field

import h5py
import numpy as np
from ismrmrd.hdf5 import acquisition_dtype

NOISE, CALIBRATION, BOTH, REVERSED, NAVIGATOR, PHASE_CORRECTION, SURFACE_COIL = (
    1 << (number - 1) for number in (19, 20, 21, 22, 23, 24, 29)
)
COUNTERS = {"line": "kspace_encode_step_1", "partition": "kspace_encode_step_2"}


def transform(array, axes=(-2, -1)):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(array, axes), axes=axes, norm="ortho"), axes)


def grid(shape, pixel_mm=3.0):
    return np.meshgrid(*[(np.arange(size) - size // 2) * pixel_mm for size in shape], indexing="ij")


def disc(shape, centre, radius, pixel_mm=3.0):
    read, phase = grid(shape, pixel_mm)
    return 0.5 - 0.5 * np.tanh((np.hypot(read - centre[0], phase - centre[1]) - radius) / 2)


def phantom(shape=(64, 64)):
    """Still and asymmetric, with 3 mm pixels."""
    body = 0.5 * disc(shape, (0, 0), 72)
    return (
        body
        + 0.5 * disc(shape, (30, 15), 9)
        - 0.3 * disc(shape, (-25, -10), 18)
        + 0.2 * disc(shape, (0, -45), 6)
    )


def coils(shape, count=4):
    """Their root sum of squares is 1."""
    read, phase = grid(shape)
    angles = 2 * np.pi * (np.arange(count)[:, None, None] + 0.4) / count
    along = read * np.cos(angles) + phase * np.sin(angles)
    maps = np.exp(along / 70 + 1j * (angles + along / 150))
    return maps / np.linalg.norm(maps, axis=0)


def kspace(image, count=4):
    """[coil, read, line], with the readout oversampled twofold."""
    reads = len(image)
    return transform(
        np.pad(image * coils(image.shape, count), [(0, 0), (reads - reads // 2, reads // 2), (0, 0)])
    )


def tse_readouts(samples, shots=8, start=1000, **fields):
    """Shot s holds lines s, s + 8 and so on. Echoes are 10 ms apart, and shots 2 s."""
    return [
        {
            "data": samples[..., line],
            "line": line,
            "segment": echo,
            "stamp": start + 800 * shot + 4 * echo,
            **fields,
        }
        for shot in range(shots)
        for echo, line in enumerate(range(shot, samples.shape[-1], shots))
    ]


@dataclass
class RawFile:
    """By default one axial slice of the phantom: 4 coils, 64 x 64 over 192 mm, 8 shots of 8 echoes."""

    readouts: list = field(default_factory=lambda: tse_readouts(kspace(phantom())))
    encoded: tuple = (128, 64)
    encoded_fov: tuple = (384, 192)
    recon: tuple = (64, 64)
    recon_fov: tuple = (192, 192)
    centre: int = 32
    partitions: int = 1
    trajectory: str = "cartesian"
    vendor: str = ""
    in_encoding: str = ""
    in_header: str = ""

    def xml(self):
        def space(name, matrix, fov, depth):
            return (
                f"<{name}><matrixSize><x>{matrix[0]}</x><y>{matrix[1]}</y><z>{depth}</z></matrixSize>"
                f"<fieldOfView_mm><x>{fov[0]}</x><y>{fov[1]}</y><z>5</z></fieldOfView_mm></{name}>"
            )

        return (
            '<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
            f"<acquisitionSystemInformation><systemVendor>{self.vendor}</systemVendor>"
            "</acquisitionSystemInformation><encoding>"
            + space("encodedSpace", self.encoded, self.encoded_fov, self.partitions)
            + space("reconSpace", self.recon, self.recon_fov, 1)
            + f"<encodingLimits><kspace_encoding_step_1><center>{self.centre}</center>"
            "</kspace_encoding_step_1></encodingLimits>"
            f"<trajectory>{self.trajectory}</trajectory>{self.in_encoding}</encoding>"
            f"<sequenceParameters><TR>2000</TR><TE>40</TE></sequenceParameters>"
            f"{self.in_header}</ismrmrdHeader>"
        )

    def table(self):
        rows = np.zeros(len(self.readouts), acquisition_dtype)
        for row, readout in zip(rows, self.readouts, strict=True):
            fields = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1), **readout}
            data, head = np.ascontiguousarray(fields.pop("data"), np.complex64), row["head"]
            row["data"], row["traj"] = data.view("f4").ravel(), np.zeros(0, "f4")
            head["active_channels"], head["number_of_samples"] = data.shape
            head["center_sample"], head["acquisition_time_stamp"] = data.shape[1] // 2, fields.pop("stamp", 0)
            head["position"] = (0, 0, 6 * fields.get("slice", 0))
            for name, value in fields.items():
                (head if name in head.dtype.names else head["idx"])[COUNTERS.get(name, name)] = value
        return rows

    def write(self, path, xml=None, group="dataset", **storage):
        with h5py.File(path, "a") as file:
            file.create_dataset(f"{group}/data", data=self.table(), **(storage or {"chunks": (1,)}))
            file.create_dataset(f"{group}/xml", data=[xml or self.xml()], dtype=h5py.string_dtype())
        return path


def calibration(mode, more=""):
    return f"<parallelImaging><calibrationMode>{mode}</calibrationMode>{more}</parallelImaging>"


def noise_readouts(samples, **fields):
    """From samples [readout, coil, sample]."""
    return [{"data": data, "flags": NOISE, **fields} for data in samples]


def white_noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)
