"""A prior and a denoiser of your own: python examples/own_prior.py SCAN"""

import sys

import napari_mcmr


def sparse_pixels(around):
    """The l1 norm, as the quadratic bound that touches it at the present image."""
    weights = 0.5 / (around.abs() + 1)
    return lambda image: weights * image


def soften(image):
    """Stands in for a network: it gets complex values [..., read, phase] in units of the noise."""
    return 0.8 * image + 0.05 * sum(image.roll(step, axis) for step in (-1, 1) for axis in (-2, -1))


scan = napari_mcmr.read(sys.argv[1])
ours = napari_mcmr.correct(scan)
for name, own in {"prior": sparse_pixels, "denoiser": soften}.items():
    result = napari_mcmr.correct(scan, motion=ours.trajectory, **{name: own})
    print(name, result.figures[0])
