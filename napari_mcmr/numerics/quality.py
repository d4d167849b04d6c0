"""Figures of image quality, on magnitude images [..., read, phase]."""

import numpy as np


def entropy(image: np.ndarray) -> float:
    """The entropy focus criterion (Atkinson et al., IEEE TMI 1997). Ghosts and blur raise it."""
    shares = image[image > 0].astype(float)
    shares /= np.linalg.norm(shares) or 1.0
    return float(-(shares * np.log(shares)).sum())


def entropy_gain_percent(before: np.ndarray, after: np.ndarray) -> float:
    start = entropy(before)
    return 100 * (start - entropy(after)) / start if start else 0.0


def longest_flow(flow: np.ndarray, frames: np.ndarray) -> float:
    """The longest step of the tissue that visibly moves, but for the wildest twentieth of its pixels.

    `flow` is [frame, 2, read, phase] and `frames` [frame, read, phase]. The image's rim is left out: a flow
    has nothing to hold on to there.
    """
    rows, columns = (slice(size // 12, size - size // 12) for size in frames.shape[1:])
    activity = np.abs(frames[:, rows, columns]).std(0)
    is_moving = activity >= 0.4 * np.percentile(activity, 99.5)
    return float(np.percentile(np.linalg.norm(flow[..., rows, columns], axis=1).max(0)[is_moving], 95))


def body_mask(reference: np.ndarray) -> np.ndarray:
    """[read, phase]: the outline of the body, filled."""
    from scipy import ndimage

    smooth = ndimage.gaussian_filter(reference.reshape(-1, *reference.shape[-2:]).mean(0), 1.5)
    return ndimage.binary_fill_holes(smooth > 0.08 * np.percentile(smooth, 99))


def _matched(image: np.ndarray, reference: np.ndarray, mask: np.ndarray) -> np.ndarray:
    ours, theirs = image[..., mask].astype(float), reference[..., mask]
    return image * ((ours * theirs).sum() / ((ours * ours).sum() or 1.0))


def psnr(image: np.ndarray, reference: np.ndarray) -> float:
    """Peak signal-to-noise ratio in dB inside the body, after matching the overall brightness."""
    mask = body_mask(reference)
    error = np.mean((_matched(image, reference, mask) - reference)[..., mask] ** 2)
    return float(10 * np.log10(float(reference.max()) ** 2 / error))


def ssim(image: np.ndarray, reference: np.ndarray) -> float:
    """Mean structural similarity inside the body, after matching the overall brightness."""
    from skimage.metrics import structural_similarity

    mask, peak = body_mask(reference), float(reference.max())
    frames = (
        array.reshape(-1, *mask.shape) / peak for array in (_matched(image, reference, mask), reference)
    )
    maps = [structural_similarity(a, b, data_range=1, full=True)[1] for a, b in zip(*frames, strict=True)]
    return float(np.mean(np.array(maps)[:, mask]))
