"""One slice's motion from the network."""

from collections.abc import Iterator

import numpy as np
import torch

from napari_mcmr.motion import Motion, compose, interpolate
from napari_mcmr.rigid.mosaik.lines import Lines
from napari_mcmr.rigid.mosaik.network import Mosaik
from napari_mcmr.rigid.mosaik.physics import undo


def predict(network: Mosaik, lines: Lines, times: np.ndarray, passes: int) -> Iterator[Motion]:
    """The motion after each pass. The paper makes one; a further one sees the lines with that motion undone.

    A shot's pose is the mean over its lines. One with no line in the network's crop follows its neighbours.
    """
    is_seen, poses = (lines.membership.sum(0) > 0).cpu().numpy(), np.zeros((len(times), 3))
    for number in range(passes):
        seen = undo(lines, torch.tensor(poses[None]).to(lines.samples.real)) if number else lines
        step = np.nan_to_num(lines.by_shot(network(seen))[0].cpu().double().numpy())
        poses = compose(poses, interpolate(times, times[is_seen], step[is_seen]))
        yield Motion.of_poses(times, poses)
