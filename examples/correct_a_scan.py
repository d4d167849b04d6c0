"""Correct a raw file from Python, and save the result."""

import sys

import napari_mcmr

scan = napari_mcmr.read(sys.argv[1])
result = napari_mcmr.correct(scan, strength=2)
print(result.corrected.shape, [figures.verdict for figures in result.figures])
result.save(sys.argv[2], dicom=True)
