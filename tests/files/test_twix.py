import numpy as np
import pytest

from napari_mcmr import InputError, correct, read, read_all

import raw_files as raw
from helpers import difference, plain, scaled_difference
from raw_files import RawFile, kspace, phantom
from twix_files import write_twix


def test_noise_comes_from_an_earlier_measurement(tmp_path):
    noise = raw.noise_readouts(0.01 * raw.white_noise(0, 16, 4, 256), flags=["NOISEADJSCAN"])
    scan = read(write_twix(tmp_path / "scan.dat", noise, RawFile().readouts))
    assert np.diag(scan.noise_covariance()).real == pytest.approx(1e-4 / 0.793, rel=0.1)
    assert difference(plain(scan)[..., 0], phantom()) < 0.01


def test_reflected_phase_correction_and_reference_readouts(tmp_path):
    other = 3 * kspace(raw.disc((64, 64), (0, 0), 72))
    readouts = [{"data": other[..., line], "line": line, "flags": ["PATREFSCAN"]} for line in range(20, 44)]
    readouts += [{"data": np.full((4, 128), 9.0), "line": 32, "flags": ["PHASCOR"], "stamp": 900}]
    for readout in RawFile().readouts:
        if readout["line"] % 2 == 0:
            reflected = {"data": readout["data"][:, ::-1], "flags": ["REFLECT"]}
            readouts.append(readout | (reflected if readout["segment"] % 2 else {}))
    scan = read(write_twix(tmp_path / "scan.dat", readouts, **{"sPat.ucRefScanMode": 4}))
    assert difference(plain(scan)[..., 0], phantom()) < 0.03


@pytest.mark.parametrize(
    ("protocol", "cause"),
    [
        ({"sKSpace.ucDimension": 4, "sKSpace.lPartitions": 32}, "3D"),
        ({"sKSpace.ucTrajectory": 2}, "non-Cartesian"),
        ({"sSliceAcceleration.lMultiBandFactor": 2}, "multi-slice"),
    ],
)
def test_other_kinds_of_scan_are_refused(tmp_path, protocol, cause):
    with pytest.raises(InputError, match=cause):
        read(write_twix(tmp_path / "scan.dat", RawFile().readouts, **protocol))


@pytest.mark.parametrize(
    "name",
    [
        "siemens_vb19_pulseq_gre_4ch.dat",
        "siemens_ve11_gre_2ch.dat",
        "siemens_ve11_gre_2ch_2rep.dat",
        "siemens_ve12_pulseq_gre_1ch.dat",
        "siemens_xa61_pulseq_brain_16ch.dat",
        "siemens_xa61_pulseq_phantom_16ch.dat",
    ],
)
def test_scanner_files_give_the_image_of_twixtools_own_reading(real_files, name):
    import twixtools

    blocks = twixtools.read_twix(str(real_files / name), parse_pmu=False, parse_geometry=False, verbose=False)
    lines = [block for block in blocks[-1]["mdb"] if block.is_image_scan() and not block.cRep]
    samples = np.stack([block.data for block in sorted(lines, key=lambda block: block.cLin)], -1)
    samples = samples[:, ::-1] if lines[0].is_flag_set("REFLECT") else samples
    expected = np.linalg.norm(raw.transform(samples.conj()), axis=0)
    image = correct(read_all(real_files / name)[0], regulariser="tikhonov").corrected[..., 0]
    margin = (len(expected) - len(image)) // 2
    expected = expected[margin : margin + len(image)]
    is_bright = expected > 0.2 * np.percentile(expected, 99)  # a root sum of squares has a floor of noise
    assert scaled_difference(image[is_bright], expected[is_bright]) < 0.06


@pytest.mark.parametrize("name", ["siemens_ve11_gre_2ch.dat", "siemens_ve11_gre_2ch_2rep.dat"])
def test_scanner_files_have_the_orientation_of_twixtools_own_reading(real_files, name):
    import twixtools

    theirs = twixtools.read_twix(str(real_files / name), parse_pmu=False, verbose=False)[-1]["geometry"][0]
    ours = read_all(real_files / name)[0].geometry
    read_dir, phase_dir, _ = (theirs.prs_to_pcs() @ theirs.rps_to_prs()).T
    assert ours.read_direction == pytest.approx(read_dir, abs=1e-4)
    assert ours.phase_direction == pytest.approx(phase_dir, abs=1e-4)
    assert ours.position_mm == pytest.approx(theirs.offset, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("siemens_ve11_epi_2ch.dat", "EPI"),
        ("siemens_ve11_spectroscopy.dat", "spectroscopy"),
        ("koma_simulated_epi.mrd", "EPI"),
        ("koma_signal_v73.mat", "one vector"),
        ("mrd_header_only.mrd", "no readouts"),
        ("mrd_image_only.h5", "finished images"),
        ("ge_scanarchive_gre.h5", "ge_to_ismrmrd"),
    ],
)
def test_real_files_that_are_out_of_scope_are_refused(real_files, name, cause):
    with pytest.raises(InputError, match=cause):
        read(real_files / name)


@pytest.mark.parametrize(
    ("name", "size"), [("mrireco_simulated_brain.h5", 256), ("bart_phantom_2ch.cfl", 64)]
)
def test_real_files_of_other_programs_show_an_object_in_the_middle(real_files, name, size):
    image = correct(read(real_files / name)).corrected[..., 0]
    assert image.shape == (size, size)
    assert image[size // 4 : -size // 4, size // 4 : -size // 4].mean() > 5 * image[:4, :4].mean()
