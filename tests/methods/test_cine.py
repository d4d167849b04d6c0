import gc
import weakref
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from napari_mcmr import InputError, correct, from_arrays
from napari_mcmr.engine import workspace
from napari_mcmr.methods.graft.unrolled import window_offsets
from napari_mcmr.numerics.quality import psnr
from napari_mcmr.research.simulate import heart as phantom
from napari_mcmr.research.simulate import physics
from napari_mcmr.research.simulate.cine import simulate_cine, undersample, variable_density_mask
from napari_mcmr.research.simulate.recipes import CineRecipe

from helpers import difference

SHAPE, FRAMES = (96, 80), 12


@cache
def beat(frames=FRAMES, shape=SHAPE):
    return np.abs(physics.resize(phantom.heart_frames(frames), shape))


def scan_of(frames, mask, fold=1, **settings):
    """Samples of complex frames [frame, read, phase]. With `fold`, the body overfills the phase axis."""
    coil_images = frames[:, None] * physics.coil_maps(12, frames.shape[1:], phantom.FOV_MM)
    lines = round(frames.shape[2] / fold)
    folded = np.zeros((*coil_images.shape[:3], lines), complex)
    np.add.at(
        folded, (..., (np.arange(frames.shape[2]) - frames.shape[2] // 2 + lines // 2) % lines), coil_images
    )
    samples = physics.to_kspace(folded) + 0.007 * np.random.default_rng(0).standard_normal(
        (*folded.shape, 2)
    ) @ [1, 1j]
    scan = from_arrays(
        samples * mask[:, None, None], "frame,coil,read,phase", **{"gating": "retrospective"} | settings
    )
    return scan, np.linalg.norm(folded, axis=1)


def frames_of(result, which="corrected"):
    return np.abs(getattr(result.slices[0], which))


def test_time_is_not_smoothed_away():
    shape, truth = (176, 144), beat(20, (176, 144)).copy()
    read, phase = physics.coordinates(shape, phantom.FOV_MM)
    spot = np.hypot(read - 70, phase - 20) < 4
    truth[8:11, spot] += 0.5
    scan, truth = scan_of(truth, variable_density_mask(20, 144, 12))
    found = frames_of(correct(scan))
    distance = np.hypot(read - phantom.LEFT_VENTRICLE_MM[0], phase - phantom.LEFT_VENTRICLE_MM[1])
    for frame, reach in ((0, 30), (7, 23)):  # end diastole and end systole
        areas = [
            (ndimage.zoom(images[frame] * (distance < reach), 4, order=1) > 0.6).sum()
            for images in (found, truth)
        ]
        assert areas[0] == pytest.approx(areas[1], rel=0.03)
    curve, true_curve = found[:, spot].mean(1), truth[:, spot].mean(1)
    assert (curve[8:11] - curve[0] > 0.5 * (true_curve[9] - true_curve[0])).all()
    assert (curve[[6, 12]] - curve[0] < 0.2 * (true_curve[9] - true_curve[0])).all()


def breathing():
    poses = np.outer(np.linspace(0, 1, FRAMES), [0, 0, 9])
    return np.array(
        [physics.move(f + 0j, pose, phantom.FOV_MM) for f, pose in zip(beat(), poses, strict=True)]
    )


def flowing_blood():
    turns = np.random.default_rng(0).uniform(-0.8, 0.8, (FRAMES, 1, 1))
    is_blood = ndimage.gaussian_filter((beat() > 0.84) * 1.0, (0, 1, 1))
    return beat() * np.exp(1j * turns * is_blood)


GRAPPA = np.tile((np.arange(80) % 3 == 1) | (np.abs(np.arange(80) - 40) < 8), (FRAMES, 1))


@pytest.mark.parametrize(
    ("frames", "mask", "options", "least_db"),
    [
        (beat, variable_density_mask(FRAMES, 60, 4), {"fold": 4 / 3}, 31),
        (beat, GRAPPA, {}, 35),
        (breathing, variable_density_mask(FRAMES, 80, 5), {"gating": "real-time"}, 32),
        (flowing_blood, variable_density_mask(FRAMES, 80, 5), {}, 31),
    ],
    ids=["folded-in chest", "fixed GRAPPA mask", "slow breathing", "blood phase"],
)
def test_hard_cases(frames, mask, options, least_db):
    scan, truth = scan_of(frames(), mask, **options)
    result = correct(scan)
    assert psnr(frames_of(result), truth) > max(least_db, psnr(frames_of(result, "uncorrected"), truth))
    assert result.figures[0].least_jacobian > 0


def test_flow_earns_something_and_points_to_the_next_frame():
    scan, truth = scan_of(breathing(), variable_density_mask(FRAMES, 80, 5), gating="real-time")
    result = correct(scan)
    assert psnr(frames_of(result), truth) > psnr(frames_of(correct(scan, flow="none")), truth) + 1
    wall = result.flow[40:56, 70:76, 0]
    assert np.median(wall[..., :-1, 1]) == pytest.approx(9 / 11 / 3.5, rel=0.35)  # its pixels count as 1 mm
    assert not result.flow[..., -1, :].any()  # nothing follows the last frame of a real-time scan


def test_only_retrospective_gating_wraps_round(heart_result):
    assert np.abs(heart_result.flow[..., -1, :]).max() > 0.1
    assert window_offsets(5, 0, True) == [-2, -1, 1, 2]
    assert window_offsets(3, 0, False) == [-2, -1, 1, 2]


def test_a_fully_sampled_cine_stays_as_sharp_as_its_plain_reconstruction():
    scan, truth = scan_of(beat(), np.ones((FRAMES, 80), bool))
    result = correct(scan)
    for axis in range(3):
        is_edge = np.abs(np.diff(truth, axis=axis)) > 0.1
        ours, plain = (
            np.abs(np.diff(frames_of(result, w), axis=axis))[is_edge].mean()
            for w in ("corrected", "uncorrected")
        )
        assert ours > 0.98 * plain


def test_an_undersampled_cine_is_scored_against_its_full_image():
    truth = undersample(scan_of(beat(), np.ones((FRAMES, 80), bool))[0], CineRecipe(acceleration=5))
    assert truth.scan.protocol.acceleration == pytest.approx(5)
    assert psnr(frames_of(correct(truth.scan)), truth.image(0)) > 33


def test_a_stack_holds_one_slice_at_a_time(monkeypatch):
    held, prepare = [], workspace.prepare

    def watched(*arguments):
        gc.collect()
        assert not any(reference() is not None for reference in held)
        held.append(weakref.ref((data := prepare(*arguments)).samples))
        return data

    monkeypatch.setattr(workspace, "prepare", watched)
    scan = simulate_cine(CineRecipe(matrix=(32, 32), slices=3, frames=4, coils=4, acceleration=2)).scan
    assert correct(scan, rounds=1, device="cpu").corrected.shape == (32, 32, 3, 4)
    assert len(held) == 3


def test_an_empty_or_excluded_frame_is_filled_in_by_its_neighbours():
    mask = variable_density_mask(FRAMES, 80, 4)
    whole, truth = scan_of(beat(), mask)
    mask[9] = False
    for result in (correct(scan_of(beat(), mask)[0]), correct(whole, excluded_frames=[9])):
        assert difference(frames_of(result)[9], truth[9]) < 0.12


def test_too_few_frames_and_an_unsampled_centre_are_refused():
    with pytest.raises(InputError, match="at least 3 frames"):
        scan_of(beat()[:2], np.ones((2, 80), bool))
    with pytest.raises(InputError, match="centre of k-space"):
        correct(scan_of(beat(), np.tile(np.abs(np.arange(80) - 40) > 4, (FRAMES, 1)))[0])


def test_a_flow_estimator_of_ones_own_is_used(heart):
    def sideways(frames, offsets):
        return {offset: frames.new_ones(len(frames), 2, *frames.shape[1:]) * offset / 8 for offset in offsets}

    scan = replace(heart.scan)
    result = correct(scan, method="unrolled", flow_estimator=sideways, rounds=1, window=0)
    assert result.flow[..., 0] == pytest.approx(scan.geometry.spacing_mm[0] / 8, rel=1e-3)
