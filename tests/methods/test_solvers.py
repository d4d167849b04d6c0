import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear

from napari_mcmr import Motion
from napari_mcmr.data.settings import FilterSettings
from napari_mcmr.engine.filters import denoise, filtered
from napari_mcmr.numerics.quality import entropy, psnr
from napari_mcmr.numerics.solver import last, solve
from napari_mcmr.numerics.splitting import admm, gradient, proximal_gradient

from helpers import difference, random_complex


@pytest.mark.parametrize("seed", range(3))
def test_conjugate_gradients_solve_a_small_system(seed):
    matrix, samples = random_complex(seed, 30, 10), random_complex(seed + 9, 30)
    expected = torch.linalg.solve(matrix.mH @ matrix + 0.5 * torch.eye(10), matrix.mH @ samples)
    assert (
        difference(solve(lambda x: matrix.mH @ (matrix @ x), matrix.mH @ samples, 14, 0.5), expected) < 1e-4
    )


@pytest.mark.parametrize("solver", [admm, proximal_gradient])
def test_total_variation_shrinks_a_stripe_by_the_known_amount(solver):
    stripe = torch.zeros(16, 6) + 0j
    stripe[4:8] = 1
    found = last(solver(lambda image: image, stripe, 0.2, 300, stripe)).solution
    assert found[5, 2].real == pytest.approx(1 - 2 * 0.2 / 4, abs=2e-3)
    assert found[12, 2].real == pytest.approx(2 * 0.2 / 12, abs=2e-3)


def test_admm_and_proximal_gradient_reach_the_same_minimum():
    mask = torch.rand(24, 24, generator=torch.Generator().manual_seed(0)) < 0.6
    image = torch.zeros(24, 24) + 0j
    image[5:15, 8:20], mask[0, 0] = 1 + 1j, True
    samples = mask * (torch.fft.fft2(image, norm="ortho") + 0.1 * random_complex(1, 24, 24))
    right_hand_side = torch.fft.ifft2(samples, norm="ortho")

    def normal(x):
        return torch.fft.ifft2(mask * torch.fft.fft2(x))

    def cost(x):
        misfit = mask * torch.fft.fft2(x, norm="ortho") - samples
        return float(misfit.norm() ** 2 / 2 + 0.05 * gradient(x).norm(dim=0).sum())

    first, second = (
        last(s(normal, right_hand_side, 0.05, 400, 0 * image)).solution for s in (admm, proximal_gradient)
    )
    assert cost(first) == pytest.approx(cost(second), rel=1e-3)
    assert cost(first) < cost(image)
    assert difference(first, second) < 0.005


def test_the_filters_of_the_motion_give_known_answers():
    values = np.random.default_rng(0).standard_normal((15, 3))
    motion = Motion.of_poses(np.arange(15), values)
    assert filtered(motion, FilterSettings(median=3)).poses[4] == pytest.approx(
        np.median(values[3:6], 0), abs=1e-5
    )
    assert denoise(np.repeat([0.0, 1.0], [4, 2]), 0.2) == pytest.approx([0.05] * 4 + [0.9] * 2)
    spread = np.diff(np.eye(15), axis=0).T  # the dual problem is least squares within a box
    for column, weight in zip(values.round(1).T, (0.1, 0.7, 9), strict=True):
        expected = column - spread @ lsq_linear(spread, column, (-weight, weight), "bvls").x
        assert denoise(column, weight) == pytest.approx(expected, abs=1e-6)


def test_quality_figures_give_known_answers():
    assert entropy(np.ones((4, 4))) == pytest.approx(4 * np.log(4))
    checks = np.indices((40, 40)).sum(0) % 2 * 2 - 1
    assert psnr(7 * (1 + 0.01 * checks), np.ones((40, 40))) == pytest.approx(40, abs=0.01)
