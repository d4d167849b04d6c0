"""The network's building blocks. Flows are in cells of `STRIDE` pixels unless they say otherwise."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_mcmr.methods.cine.flow import gradient_products, least_squares_flow
from napari_mcmr.operators.warp import resample

STRIDE = 4
_DAMPING = 4e-4


def convolution(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.ReLU(), convolution(channels, channels), nn.ReLU(), convolution(channels, channels)
        )

    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


def encoder(channels: int, blocks: int, outputs: int) -> nn.Sequential:
    """From frames [frame, 1, read, phase] to one vector a cell."""
    return nn.Sequential(
        nn.Conv2d(1, channels // 2, 6, 2, 2),
        *(Residual(channels // 2) for _ in range(blocks)),
        nn.ReLU(),
        nn.Conv2d(channels // 2, channels, 4, 2, 1),
        *(Residual(channels) for _ in range(blocks)),
        nn.ReLU(),
        convolution(channels, outputs, 1),
    )


class Correlations:
    """The 4D likeness of every cell of one frame to every cell of another, as a pyramid."""

    def __init__(self, fixed: Tensor, moving: Tensor, levels: int, radius: int) -> None:
        """Both are features [pair, channel, read, phase]."""
        queries, self.volumes = fixed.flatten(2).mT, []
        for _ in range(levels):
            self.volumes.append((queries @ moving.flatten(2)).view(-1, 1, *moving.shape[2:]))
            moving = functional.avg_pool2d(moving, 2, ceil_mode=True)
        steps = torch.arange(-radius, radius + 1.0, device=fixed.device)
        self.window = torch.cartesian_prod(steps, steps)
        self.cells = torch.cartesian_prod(
            *(torch.arange(n + 0.0, device=fixed.device) for n in fixed.shape[2:])
        )

    def around(self, flow: Tensor) -> Tensor:
        """[pair, level and window, read, phase]: the likeness near where the flow points."""
        places, found = (flow.flatten(2).mT + self.cells + 0.5).reshape(-1, 1, 1, 2), []
        for level, volume in enumerate(self.volumes):
            grid = (places / 2**level + self.window) * flow.new_tensor([2 / n for n in volume.shape[2:]]) - 1
            found.append(functional.grid_sample(volume, grid.flip(-1), align_corners=False))
        return torch.cat(found, -1).view(len(flow), *flow.shape[2:], -1).permute(0, 3, 1, 2)


def gradient_cues(fixed: Tensor, moving: Tensor, flow: Tensor) -> Tensor:
    """[pair, 4, read, phase]: the step in pixels that the gradients suggest, their strength, the misfit."""
    warped = resample(moving, STRIDE * functional.interpolate(flow, scale_factor=STRIDE, mode="bilinear"))
    (down, across), error = torch.gradient((warped + fixed) / 2, dim=(2, 3)), fixed - warped
    cells = functional.avg_pool2d(torch.cat([*gradient_products(down, across, error), error**2], 1), STRIDE)
    pooled = (cells + functional.avg_pool2d(cells, 3, 1, 1)).transpose(0, 1)
    sizes = torch.stack([pooled[0] + pooled[1] + 2 * _DAMPING, pooled[5] + 1e-4], 1)
    return torch.cat([least_squares_flow(pooled[:5], _DAMPING).clamp(-4, 4), (sizes / 5e-3).log() / 2], 1)


class ConvGru(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gates, self.candidate = (
            convolution(2 * channels, 2 * channels),
            convolution(2 * channels, channels),
        )

    def forward(self, hidden: Tensor, inputs: Tensor) -> Tensor:
        update, reset = self.gates(torch.cat([hidden, inputs], 1)).sigmoid().chunk(2, 1)
        return hidden + update * (self.candidate(torch.cat([reset * hidden, inputs], 1)).tanh() - hidden)


class FrameBlock(nn.Module):
    """Lets the flows from one target to neighbouring frames inform each other."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = convolution(3 * channels, channels, 1)

    def forward(self, hidden: Tensor, group: int) -> Tensor:
        members, number = hidden.unflatten(0, (-1, group)), torch.arange(group, device=hidden.device)
        before, after = (members[:, (number + side).clamp(0, group - 1)].flatten(0, 1) for side in (-1, 1))
        return hidden + self.mix(torch.cat([before, hidden, after], 1)).tanh() / 2


def upsample(flow: Tensor, mask: Tensor) -> Tensor:
    """A flow in pixels, each a learned convex blend of the nine cells around it."""
    pairs, _, rows, columns = flow.shape
    near = functional.unfold(functional.pad(STRIDE * flow, (1, 1, 1, 1), "replicate"), 3)
    weights = mask.float().contiguous().view(pairs, STRIDE**2, 9, -1).softmax(2)
    blended = [(weights * component[:, None]).sum(2) for component in near.chunk(2, 1)]
    return functional.pixel_shuffle(torch.cat(blended, 1).view(pairs, -1, rows, columns), STRIDE)
