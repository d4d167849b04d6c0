"""Faults that people met in other tools. Those of the viewer are in tests/viewer."""

import re
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pydicom
import pytest

from napari_mcmr import InputError, correct, read
from napari_mcmr.data.settings import ReadSettings
from napari_mcmr.io.formats.detect import read_raw
from napari_mcmr.io.reader import is_raw_file

import raw_files as raw
from helpers import difference, plain, scaled_difference
from raw_files import RawFile, kspace, phantom, tse_readouts
from twix_files import write_twix


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.h5"


def is_base_scan(source):
    return difference(plain(source)[..., 0], phantom()) < 0.01


def test_the_base_scan_shows_its_phantom(path):
    assert is_base_scan(RawFile().write(path))
    assert read(path).protocol.shots == 8


def test_a_large_file_takes_few_reads_and_its_table_takes_no_samples(path, monkeypatch):
    samples = kspace(phantom())[:1]
    RawFile([r for index in range(300) for r in tse_readouts(samples, slice=index)]).write(path)
    reads, original = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda d, *key: reads.append(d.name) or original(d, *key)
    )
    (raw,) = read_raw(path, path.read_bytes()[:352], ReadSettings())
    assert len(raw.rows) == len(read(path).readouts) == 19200
    assert "/dataset/data" not in reads
    assert all(len(raw.fetch(np.flatnonzero(raw.rows["slice"] == index))) == 64 for index in range(300))
    assert len(reads) < 400


def test_a_read_only_or_shared_file_opens_and_stays_unchanged(path):
    before = RawFile().write(path).read_bytes()
    path.chmod(0o444)
    script = f"import h5py; file = h5py.File({str(path)!r}, 'r'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert is_base_scan(path)
        holder.communicate(b"\n")
    assert path.read_bytes() == before


def test_a_missing_file_is_not_created(path):
    with pytest.raises(InputError, match="does not exist"):
        read(path)
    assert not path.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml.replace("<encoding>", "<measurementInformation/><encoding>"),
        lambda xml: xml.replace("</encoding>", "<echoTrainLength/></encoding>"),
        lambda xml: xml.replace("<encoding>", "<novelty>1</novelty><encoding>"),
        lambda xml: re.sub("<(/?)", r"<\1ns0:", xml).replace("xmlns", "xmlns:ns0"),
        lambda xml: xml.replace("<trajectory>cartesian</trajectory>", ""),
        lambda xml: xml.replace("2000<", "2000.0ms<").replace(">40<", ">N/A<"),
        lambda xml: '\n<?xml version="1.0" encoding="utf-8"?>' + xml,
    ],
)
def test_a_slightly_invalid_header_does_not_block_good_data(path, change):
    assert is_base_scan(RawFile().write(path, change(RawFile().xml())))
    assert read(path).protocol.shots == 8


def test_a_missing_encoded_space_is_named(path):
    with pytest.raises(InputError, match="encodedSpace"):
        read(RawFile().write(path, re.sub("<encodedSpace>.*</encodedSpace>", "", RawFile().xml())))


def test_fastmri_is_not_taken_for_ismrmrd(path):
    with h5py.File(path, "w") as file:
        file["kspace"] = np.array([kspace(phantom())] * 2, np.complex64)
        file["ismrmrd_header"] = RawFile(in_encoding="<echoTrainLength>8</echoTrainLength>").xml()
    scan = read(path)
    assert (scan.geometry.slices, scan.protocol.shots) == (2, 8)
    assert any("shots are assumed" in note for note in scan.protocol.assumptions)
    assert is_base_scan(scan)


def test_an_unrelated_hdf5_file_is_declined(path, mcmr):
    with h5py.File(path, "w") as file:
        file["weather"] = np.ones((8, 8))
    assert not is_raw_file(path)
    assert "fastMRI" in mcmr("info", path, status=2)


def test_the_scanners_own_centre_line_wins(tmp_path):
    user = [0, 0, 0, 0, 0, 16, 0, 0]
    kept = [{**r, "line": r["line"] - 16, "user": user} for r in RawFile().readouts if r["line"] >= 16]
    wrong, right = (
        read(RawFile(kept, centre=c, vendor="Siemens").write(tmp_path / f"{c}.h5")) for c in (32, 16)
    )
    assert np.array_equal(wrong.readouts, right.readouts)
    assert (wrong.readouts["line"].min(), wrong.readouts["line"].max()) == (-16, 31)
    assert "line 32" in wrong.protocol.assumptions[0]
    assert not right.protocol.assumptions


def test_a_recon_matrix_larger_than_the_encoded_one_interpolates(path):
    scan = read(RawFile(recon=(128, 128)).write(path))
    assert scan.geometry.spacing_mm == (1.5, 1.5)
    assert difference(plain(scan)[::2, ::2, 0], phantom()) < 0.01


def test_stray_readouts_stay_out_of_the_image(path):
    readouts = raw.noise_readouts(1e-3 * raw.white_noise(0, 16, 4, 256), flags=raw.NOISE | raw.SURFACE_COIL)
    readouts += [{"data": np.full((4, 128), 50), "flags": raw.PHASE_CORRECTION, "line": 32, "stamp": 900}] * 8
    for readout in RawFile().readouts:
        readouts.append(readout | {"flags": raw.SURFACE_COIL * (abs(readout["line"] - 32) > 16)})
        if readout["segment"] == 7:
            readouts.append(
                {"data": np.full((4, 96), 50), "flags": raw.NAVIGATOR, "stamp": readout["stamp"] + 4}
            )
    scan = read(RawFile(readouts).write(path))
    assert (len(scan.readouts), scan.protocol.shots) == (64, 8)
    assert is_base_scan(scan)


def test_embedded_calibration_lines_are_kept(path):
    readouts = [
        r | {"flags": (20 <= r["line"] <= 43) * (raw.CALIBRATION if r["line"] % 2 else raw.BOTH)}
        for r in RawFile().readouts
        if r["line"] % 2 == 0 or 20 <= r["line"] <= 43
    ]
    RawFile(readouts, in_encoding=raw.calibration("embedded")).write(path)
    assert len(read(path).readouts) == 44
    assert difference(plain(path)[..., 0], phantom()) < 0.02


def test_separate_calibration_lines_leave_no_trace(path):
    other = 3 * kspace(raw.disc((64, 64), (0, 0), 72) * (1.2 - phantom()))
    reference = [
        {"data": other[..., n], "line": n, "flags": raw.CALIBRATION, "stamp": n} for n in range(20, 44)
    ]
    even = [readout for readout in RawFile().readouts if readout["line"] % 2 == 0]
    scan = read(RawFile(reference + even, in_encoding=raw.calibration("separate")).write(path))
    assert scan.protocol.shots == 4
    assert difference(plain(scan)[..., 0], phantom()) < 0.03


@pytest.mark.parametrize("start", [34_000_001, 34_557_000])
def test_late_time_stamps_keep_their_precision_and_pass_midnight(path, start):
    readouts = [r | {"stamp": r["stamp"] % 34_560_000} for r in tse_readouts(kspace(phantom()), start=start)]
    scan = read(RawFile(readouts).write(path))
    assert scan.shot_times(0) == pytest.approx(2.0 * np.arange(8))
    assert np.diff(scan.readouts["time_s"][:8]) == pytest.approx(0.01)
    assert np.array_equal(scan.readouts["shot"], (scan.readouts["line"] + 32) % 8)


def test_a_gated_cine_is_rebinned_to_the_scanners_frames(path):
    readouts, trigger = [], 5000
    for beat, ticks in enumerate([320, 400] * 4):
        for number, tick in enumerate(range(0, ticks, 2)):
            line, radius = 8 * beat + number % 8, 40 + 12 * np.cos(2 * np.pi * (tick / ticks + 0.1))
            fields = {"phase": number // 8, "stamp": trigger + tick, "physiology_time_stamp": (tick, 0, 0)}
            readouts.append(
                {"data": kspace(raw.disc((64, 64), (0, 0), radius))[..., line], "line": line, **fields}
            )
        trigger += ticks
    wanted = "<userParameterLong><name>RetroGatedImages</name><value>16</value></userParameterLong>"
    scan = read(RawFile(readouts, in_header=f"<userParameters>{wanted}</userParameters>").write(path))
    assert (scan.protocol.frames, scan.protocol.gating) == (16, "retrospective")
    assert len(np.unique(scan.readouts[["frame", "line"]])) == 16 * 64
    areas = (plain(scan)[:, :, 0] > 0.5).sum((0, 1))
    assert areas.argmin() == 6  # 0.4 of the beat


@pytest.mark.parametrize("vendor", ["", "SIEMENS"])
def test_exports_put_a_marker_where_it_was(path, tmp_path, vendor):
    position, read_dir, phase_dir = np.array([10, -20, 5]), np.array([2, 1, 2]) / 3, np.array([-2, 2, 1]) / 3
    samples = kspace(raw.disc((64, 64), (30, 15), 3) + 0.2 * raw.disc((64, 64), (0, 0), 70))
    place = {"position": position, "read_dir": read_dir, "phase_dir": phase_dir}
    readouts = tse_readouts(
        samples.conj() if vendor else samples, slice_dir=np.cross(read_dir, phase_dir), **place
    )
    correct(read(RawFile(readouts, vendor=vendor).write(path))).save(tmp_path / "out", dicom=True)
    marker = position + 30 * read_dir + 15 * phase_dir

    nifti = nibabel.load(tmp_path / "out/corrected.nii.gz")
    voxel = np.unravel_index(nifti.get_fdata().argmax(), nifti.shape)
    assert nibabel.affines.apply_affine(nifti.affine, voxel) == pytest.approx(marker * [-1, -1, 1], abs=0.01)
    dicom = pydicom.dcmread(tmp_path / "out/dicom/corrected/00001.dcm")
    pixel = np.unravel_index(dicom.pixel_array.argmax(), dicom.pixel_array.shape)
    steps = np.reshape(dicom.ImageOrientationPatient, (2, 3))[::-1] * np.array(dicom.PixelSpacing)[:, None]
    assert dicom.ImagePositionPatient + pixel @ steps == pytest.approx(marker, abs=0.01)


def test_the_imaging_measurement_is_chosen_and_named(path):
    RawFile(raw.noise_readouts(raw.white_noise(0, 4, 4, 128))).write(path, group="dataset_1")
    with pytest.raises(InputError, match=r"no image lines.*last measurement"):
        read(path)
    scan = read(RawFile().write(path, group="dataset_2"))
    assert "dataset_2" in scan.protocol.assumptions[0]
    assert is_base_scan(scan)


def test_a_twix_file_with_physiology_blocks_loads_quietly(tmp_path, capfd):
    readouts = RawFile().readouts
    readouts.insert(5, {"flags": ["SYNCDATA"], "payload": bytes(range(250))})
    scan = read(write_twix(tmp_path / "scan.dat", readouts))
    assert (len(scan.readouts), scan.protocol.shots) == (64, 8)
    assert is_base_scan(scan)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("length", [0, 5000, 100_001])
def test_a_cut_off_twix_file_is_called_incomplete(tmp_path, length):
    path = write_twix(tmp_path / "scan.dat", RawFile().readouts)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="incomplete"):
        read(path)


def test_matlab_axes_are_reversed_and_never_guessed(tmp_path):
    shape, path = (40, 24), tmp_path / "cine_sax.mat"
    places = [[(-30 + 12 * frame, 18 * index - 9) for index in range(2)] for frame in range(5)]
    images = np.array([[raw.disc(shape, place, 4) for place in row] for row in places])
    samples = raw.transform(images[:, :, None] * raw.coils(shape, 3)).swapaxes(-1, -2)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["kspace_full"] = np.rec.fromarrays([samples.real, samples.imag], names="real,imag")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    scan = read(path)
    assert (scan.protocol.frames, scan.geometry.slices, scan.protocol.coils) == (5, 2, 3)
    assert scaled_difference(plain(scan), images.transpose(2, 3, 1, 0)) < 0.03
