"""Seeded properties of reading."""

import numpy as np
import pytest
from scipy.io import savemat

from napari_mcmr import InputError, correct, read
from napari_mcmr.research.simulate.physics import move

import raw_files as raw
from helpers import difference, pose_error
from raw_files import RawFile, kspace, phantom, tse_readouts
from twix_files import write_twix

POSES = np.repeat([[0, 0, 0], [2, 1.5, -1], [-1, 0, 2]], [3, 3, 2], 0)


@pytest.fixture(scope="module")
def readouts():
    shots = [tse_readouts(kspace(move(phantom() + 0j, pose, (192, 192)), 6)) for pose in POSES]
    clean = [readout for number, own in enumerate(shots) for readout in own[8 * number : 8 * number + 8]]
    return [r | {"data": r["data"] + 0.003 * raw.white_noise(r["line"], 6, 128)} for r in clean]


@pytest.fixture(scope="module")
def expected(readouts, tmp_path_factory):
    return correct(read(RawFile(readouts).write(tmp_path_factory.mktemp("base") / "scan.h5")))


def shuffled(rng, readouts):
    return [readouts[index] for index in rng.permutation(len(readouts))], 1


def scaled(rng, readouts):
    scale = 10.0 ** rng.choice([-8, 6]) * rng.uniform(1, 2)
    return [readout | {"data": readout["data"] * scale} for readout in readouts], scale


def coils_swapped(rng, readouts):
    order = rng.permutation(6)
    return [readout | {"data": readout["data"][order]} for readout in readouts], 1


def with_strays(rng, readouts):
    readouts = list(readouts)
    for flag in rng.choice([23, 24, 26, 27, 28, 30, 31], 20).tolist():
        stray = {"data": rng.random((rng.integers(1, 9), rng.integers(8, 300))), "flags": 1 << (flag - 1)}
        readouts.insert(
            rng.integers(len(readouts)), stray | {"line": rng.integers(99), "stamp": rng.integers(9000)}
        )
    return readouts, 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("change", [shuffled, scaled, coils_swapped, with_strays])
def test_the_image_and_the_motion_do_not_depend_on(change, seed, readouts, expected, tmp_path):
    changed, scale = change(np.random.default_rng(seed), readouts)
    result = correct(read(RawFile(changed).write(tmp_path / "scan.h5")))
    assert difference(result.corrected / scale, expected.corrected) < 0.003
    assert pose_error(result.motion[0].poses, POSES) < 0.1


@pytest.mark.parametrize(
    "write",
    [
        lambda path: RawFile().write(path),
        lambda path: write_twix(path, RawFile().readouts),
        lambda path: np.save(path.open("wb"), kspace(phantom())),
        lambda path: np.savez(path.open("wb"), kspace=kspace(phantom())),
        lambda path: savemat(path, {"kspace": kspace(phantom())}),
    ],
    ids=["ismrmrd", "twix", "npy", "npz", "mat"],
)
def test_a_file_that_is_cut_off_anywhere_is_refused_in_plain_words(write, tmp_path):
    write(path := tmp_path / "scan.raw")
    whole = path.read_bytes()
    lengths = np.random.default_rng(0).uniform(0, np.log(len(whole) - 1000), 40)
    for length in np.exp(lengths).astype(int):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError):
            scan = read(path, axes="coil,read,phase")
            scan.fetch(scan.rows(0))
