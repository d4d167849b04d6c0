"""The CUDA tests and benchmark, on generated data: python benchmarks/gpu.py"""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from common import heading, machine, row, timed

from napari_mcmr import correct
from napari_mcmr.research.evaluation.truth import score
from napari_mcmr.research.simulate.cine import simulate_cine
from napari_mcmr.research.simulate.common import by_slice
from napari_mcmr.research.simulate.recipes import CineRecipe, TseRecipe
from napari_mcmr.research.simulate.tse import simulate_tse


def in_memory(scan):
    """The targets leave reading out."""
    samples = [scan.fetch(scan.rows(index)) for index in range(scan.geometry.slices)]
    return replace(scan, fetch=by_slice(scan.readouts, samples.__getitem__))


def benchmark(device, slices):
    brain = simulate_tse(
        TseRecipe(matrix=(512, 504), slices=slices, coils=20, turbo_factor=18, sampling="complementary")
    )
    heart = simulate_cine(CineRecipe(matrix=(192, 156), frames=25, coils=30, acceleration=12))
    heading(machine(device))
    for truth, name, methods in (
        (brain, f"{slices} TSE slices", ("joint", "mosaik")),
        (heart, "One cine slice", ("joint", "unrolled")),
    ):
        scan = in_memory(truth.scan)
        correct(scan, device=device, slices=[0])  # kernels and plans load on first use
        for method in methods:
            seconds, result = timed(partial(correct, scan, device=device, method=method))
            row(f"{name}, {method}", seconds, f"{score(truth, 0, result.slices[0]).psnr:.1f} dB")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no CUDA device.")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-m", "cuda", "tests/methods"], cwd=Path(__file__).parents[1]
    )
    benchmark("cuda", 30)
    sys.exit(tests.returncode)
