from dataclasses import replace

import numpy as np
import pytest

from napari_mcmr import InputError, Motion, Result, correct, read
from napari_mcmr.calibration.prepare import prepare
from napari_mcmr.data.settings import CoilSettings
from napari_mcmr.methods.head.plane.turns import find_turns
from napari_mcmr.numerics.quality import psnr
from napari_mcmr.research.evaluation.truth import score
from napari_mcmr.research.simulate.recipes import TseRecipe
from napari_mcmr.research.simulate.tse import add_motion, simulate_tse

from helpers import CPU, difference, pose_error


def simulate(**recipe):
    return simulate_tse(
        TseRecipe(**{"matrix": (128, 110), "slices": 1, "coils": 12, "turbo_factor": 11} | recipe)
    )


@pytest.mark.parametrize(
    "recipe",
    [
        {"seed": 1},
        {"seed": 2, "sampling": "complementary"},
        {"seed": 3, "sampling": "grappa", "turbo_factor": 9},
        {"seed": 4, "matrix": (121, 101), "turbo_factor": 13},
        {"seed": 5, "severity": 5},
    ],
    ids=["full", "complementary", "grappa", "uneven", "large"],
)
def test_motion_is_found_and_removed(recipe):
    truth = simulate(**recipe)
    part = correct(truth.scan).slices[0]
    marks = score(truth, 0, part)
    assert pose_error(part.motion.poses, truth.motion[0].poses) < 0.06
    assert marks.psnr > psnr(np.abs(part.uncorrected), marks.image) + 8
    assert part.figures.verdict == "corrected"


@pytest.mark.parametrize("seed", [10, 13])
def test_turns_of_fifteen_degrees_and_more_are_found(seed):
    truth = simulate(severity=9, events=4, seed=seed)
    true, part = truth.motion[0].poses, correct(truth.scan).slices[0]
    assert np.ptp(true[:, 0]) > 14
    assert np.std(find_turns(prepare(truth.scan, 0, CoilSettings(), CPU)) - true[:, 0]) < 0.6
    is_kept = part.motion.weights > 0
    assert pose_error(part.motion.poses[is_kept], true[is_kept]) < 0.06
    assert part.figures.verdict == "corrected"


def test_wrong_motion_or_wide_gaps_are_not_called_corrected(head):
    true = head.motion[1]
    for motion in (replace(true, poses=0.2 * true.poses), replace(true, weights=np.arange(8) >= 3)):
        assert correct(head.scan, motion={1: motion}, slices=[1]).figures[0].verdict == "motion remains"


def test_all_slices_share_one_head_pose(head, head_result):
    found, true = (
        np.vstack([motion[n].poses for n in range(3)]) for motion in (head_result.motion, head.motion)
    )
    assert pose_error(found, true) < 0.06


def test_slices_that_start_from_their_neighbours_are_as_exact_as_the_first():
    truth = simulate(matrix=(128, 224), slices=4, turbo_factor=8, sampling="complementary", events=10, seed=2)
    errors = [
        pose_error(found.poses, truth.motion[n].poses) for n, found in correct(truth.scan).motion.items()
    ]
    assert max(errors) < max(1.5 * errors[0], 0.02)


def test_a_lesion_of_four_pixels_keeps_its_contrast_in_a_noisy_scan():
    distance = np.hypot(*np.indices((128, 110)) - np.array([64, 55])[:, None, None])
    plain = np.clip((45 - distance) / 8, 0, 1)[..., None]
    marked = plain.copy()
    marked[60:62, 50:52] = 0.4
    recipe = TseRecipe(matrix=(128, 110), slices=1, coils=12, turbo_factor=11, severity=0, noise=0.03)
    without, with_it = (correct(simulate_tse(recipe, images).scan).corrected for images in (plain, marked))
    assert 1 - with_it[60:62, 50:52].mean() / without[60:62, 50:52].mean() > 0.75 * 0.6


def test_a_still_scan_is_unharmed_and_loses_the_ghosts_of_its_shots_gains():
    scan = simulate(severity=0, noise=0.003).scan  # gains are sought only where they show above the noise
    gains = np.exp(np.random.default_rng(0).normal(0, [0.02, 0.05], (10, 2)) @ [1, 1j]).astype(np.complex64)
    pulsing = replace(
        scan, fetch=lambda rows: scan.fetch(rows) * gains[scan.readouts["shot"][rows], None, None]
    )
    result = correct(pulsing)
    assert result.figures[0].verdict == "no motion found"
    clean = correct(scan)
    assert np.array_equal(clean.corrected, clean.uncorrected)
    assert difference(result.corrected, clean.corrected) < 0.7 * difference(
        result.uncorrected, clean.corrected
    )


def test_a_shot_that_no_pose_explains_is_rejected():
    truth, other = simulate(seed=1), simulate(seed=2).scan
    is_bad = (truth.scan.readouts["shot"] == 3)[:, None, None]
    scan = replace(
        truth.scan, fetch=lambda rows: np.where(is_bad[rows], other.fetch(rows), truth.scan.fetch(rows))
    )
    part, kept = correct(scan).slices[0], correct(scan, reject=False).slices[0]
    assert np.flatnonzero(part.motion.weights == 0).tolist() == [3]
    assert part.motion.poses[3] == pytest.approx(part.motion.poses[[2, 4]].mean(0), abs=1e-3)
    assert score(truth, 0, part).psnr > score(truth, 0, kept).psnr + 3


def test_a_scan_without_a_noise_scan_comes_out_as_well():
    truth = simulate(seed=6)
    with_noise, without = (
        correct(s).slices[0] for s in (truth.scan, replace(truth.scan, noise_covariance=lambda: None))
    )
    assert score(truth, 0, without).psnr > score(truth, 0, with_noise).psnr - 1


@pytest.mark.parametrize("operator", ["exact", "nufft"])
@pytest.mark.parametrize(
    "choice", [{"regulariser": "tikhonov"}, {}, {"solver": "admm"}, {"solver": "proximal"}]
)
def test_every_operator_works_with_every_solver(head, operator, choice):
    part = correct(head.scan, motion=head.motion, slices=[1], operator=operator, **choice).slices[1]
    assert psnr(np.abs(part.corrected), head.image(1)) > psnr(np.abs(part.uncorrected), head.image(1)) + 6


def test_more_lambda_is_smoother(head):
    images = [correct(head.scan, motion=head.motion, slices=[1], strength=s).corrected for s in (0.1, 1, 30)]
    roughness = [np.abs(np.diff(image, axis=0)).sum() for image in images]
    assert roughness == sorted(roughness, reverse=True)


def test_the_saved_motion_gives_the_saved_image(head_file, head_result, tmp_path):
    head_result.save(tmp_path / "out")
    assert (
        difference(
            correct(read(head_file), motion=tmp_path / "out/motion.csv").corrected, head_result.corrected
        )
        < 1e-4
    )


def test_an_estimator_of_ones_own_is_applied_or_told_what_is_wrong(head):
    result = correct(head.scan, motion=lambda scan, index: head.motion[index].poses)
    assert result.motion == head.motion
    for motion, complaint in (
        (lambda *_: np.zeros((3, 8)), "each of its 8 shots"),
        (lambda *_: np.full((8, 3), 1e4), "beyond the limit of ±90"),
        (lambda _, index: replace(head.motion[index], weights=np.zeros(8)), "rejects every shot"),
        (np.zeros((8, 3)), "a dict of poses"),
    ):
        with pytest.raises(InputError, match=complaint):
            correct(head.scan, motion=motion)


def test_given_motion_is_filtered_only_when_that_is_asked_for(head_file, tmp_path, mcmr):
    given = ["--motion", head_file.with_suffix(".motion.csv"), "--slices", 1]
    mcmr("correct", head_file, "-o", tmp_path / "flat", *given, "--flatten", 5)
    saved = tmp_path / "flat/settings.toml"
    mcmr("correct", head_file, "-o", tmp_path / "plain", *given, "--settings", saved)
    flat, plain = (Result.load(tmp_path / name).motion[1].poses for name in ("flat", "plain"))
    assert flat.std(0).sum() < 0.5 * plain.std(0).sum()
    assert "is a result" in mcmr("correct", tmp_path / "flat", "-o", tmp_path / "again", status=2)


def test_motion_added_to_a_still_scan_is_found_again():
    poses = np.repeat([[0, 0, 0], [3, -1, 2]], 5, 0)
    truth = add_motion(
        simulate(severity=0).scan, motion=lambda scan: {0: Motion.of_poses(scan.shot_times(0), poses)}
    )
    assert pose_error(correct(truth.scan).motion[0].poses, poses) < 0.06
