"""A result held against the known answer of a simulation."""

from dataclasses import dataclass

import numpy as np

from napari_mcmr.assessment.quality import psnr, ssim
from napari_mcmr.data.motion import compose, invert
from napari_mcmr.data.outcome import SliceResult
from napari_mcmr.methods.head.timeline import typical_pose
from napari_mcmr.research.simulate.common import Simulation


@dataclass(frozen=True, eq=False)
class Score:
    image: np.ndarray
    """The true magnitude [frame, read, phase], in the result's head pose."""
    poses: np.ndarray | None
    """The true poses, counted from that head pose."""
    psnr: float
    ssim: float


def score(truth: Simulation, index: int, result: SliceResult) -> Score:
    image, poses = truth.image(index), None
    if result.motion is not None:
        true_poses = truth.motion[index].poses
        offsets = compose(invert(result.motion.poses), true_poses)
        is_still = result.motion.is_still
        pose = typical_pose(offsets, result.motion.weights) if is_still else np.median(offsets, 0)
        image, poses = truth.image_in_pose(index, pose), compose(true_poses, invert(pose))
    found = np.abs(result.corrected)
    return Score(image, poses, psnr(found, image), ssim(found, image))
