"""Plug in a motion estimator of your own, and compare it with ours in the viewer."""

import sys

import numpy as np

import napari_mcmr


def read_shifts(scan, index):
    """Poses [shot, 3] from where each shot's projection has its centre of mass along the readout."""
    rows = scan.rows(index)
    table, samples = scan.readouts[rows], scan.fetch(rows)  # samples are [readout, coil, oversampled read]
    energy = (np.abs(np.fft.fftshift(np.fft.ifft(samples), -1)) ** 2).sum(1)
    place_mm = np.arange(energy.shape[1]) * scan.geometry.grid_fov_mm[0] / scan.geometry.grid[0]
    shots = [energy[table["shot"] == shot].sum(0) for shot in range(table["shot"].max() + 1)]
    centres = np.array([np.average(place_mm, weights=profile) for profile in shots])
    return np.outer((centres - np.median(centres)).clip(-3, 3), [0, 1, 0])


scan = napari_mcmr.read(sys.argv[1])
mine = napari_mcmr.correct(scan, motion=read_shifts)
napari_mcmr.view(scan, compare={"centre of mass": mine})
