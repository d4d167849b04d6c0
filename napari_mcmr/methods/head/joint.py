"""The method `joint` for TSE: six parameters where the scan allows and needs them, and otherwise three."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from napari_mcmr.data.errors import InputError
from napari_mcmr.data.motion import Motion
from napari_mcmr.data.outcome import Estimate, Solution, Steps
from napari_mcmr.data.trajectory import in_kind
from napari_mcmr.methods.head import tuning
from napari_mcmr.methods.head.plane.method import InPlane
from napari_mcmr.methods.head.plane.timeline import PosePrior, align
from napari_mcmr.methods.head.stack.fit import StackFit
from napari_mcmr.methods.head.stack.layout import Stack, slabs, with_neighbours
from napari_mcmr.methods.head.stack.reconstruct import SlabSolver
from napari_mcmr.methods.mosaik.estimate import run_network
from napari_mcmr.operators.encoding import Encoding


class Joint(InPlane):
    def find(self, index: int, start: Motion, prior: PosePrior) -> Steps[Estimate]:
        if self.settings.motion.start == "mosaik":
            start = yield from run_network(self.workspace, index, self.settings.motion.passes)
            start = replace(start, poses=align(start.poses, start.weights, prior))
        return (yield from self.fit(index, start, prior))

    def _stack(self, slices: Sequence[int]) -> Stack:
        return Stack(self.scan, sorted(slices), self.settings.motion.slice_profile)

    def survey(self, order: Sequence[int]) -> Steps[dict[int, Estimate]]:
        """Chooses the motion model. The first slices' fits in the plane tell whether more is worth trying."""
        model = self.settings.motion.motion_model
        if model == "through-plane" and self.scan.stack_obstacle:
            raise InputError(f"Motion through the plane cannot be found, since {self.scan.stack_obstacle}.")
        if (
            self.scan.stack_obstacle
            or model == "in-plane"
            or (model == "auto" and self.settings.image.is_planar)
        ):
            return {}
        stack, probes = (
            self._stack(with_neighbours(order, range(self.scan.geometry.slices))),
            dict[int, Estimate](),
        )
        is_needed = model == "through-plane" or len(stack.concatenations) > 1
        for wave in self.waves(order)[:2]:
            probes |= yield from self.workspace.together({n: self.estimate(n, dict(probes)) for n in wave})
            unexplained = max(probe.unexplained for probe in probes.values())
            if is_needed or unexplained > tuning.WORTH_A_STACK:
                break
        else:
            return probes
        fit = StackFit(self.workspace, stack, self._large_motion(stack, probes), self.settings.motion.reject)
        yield from fit.estimate()
        is_worse = fit.unexplained(order[0]) > tuning.CLEARLY_WORSE * unexplained + tuning.WORTH_A_STACK
        if model == "auto" and (is_worse or not stack.needs_six(fit.poses, fit.weights)):
            return probes
        return {index: Estimate(motion, is_trusted=True) for index, motion in fit.motions().items()}

    def _large_motion(self, stack: Stack, probes: Mapping[int, Estimate]) -> dict[int, Motion]:
        """A start for the stack: from rest, unless the first slice moved further than its fit can reach."""
        index, first = next(iter(probes.items()))
        is_large = first.is_trusted and first.motion.extent_mm > tuning.STACK_REACH_MM
        seen = in_kind(first.motion, 6, self.scan.geometry, index)
        times = {own: self.scan.shot_times(own) for own in stack.slices}
        nearest = {own: np.abs(at[:, None] - seen.times).argmin(1) for own, at in times.items()}
        return {own: Motion.of_poses(at, seen.poses[nearest[own]] * is_large) for own, at in times.items()}

    def refine(self, index: int, motions: Mapping[int, Motion]) -> Steps[dict[int, Motion]]:
        if not motions[index].is_in_space:
            return (yield from super().refine(index, motions))
        stack = self._stack([own for own in motions if motions[own].is_in_space])
        ruled_out = {own: replace(motions[own], weights=motions[own].weights > 0) for own in stack.slices}
        fit = StackFit(self.workspace, stack, ruled_out, self.settings.motion.reject)
        yield from fit.estimate()
        return fit.motions()

    def block(self, index: int, motions: Mapping[int, Motion]) -> Sequence[int]:
        if not motions[index].is_in_space:
            return [index]
        slices = sorted(own for own in motions if motions[own].is_in_space)
        slab = next(slab for slab in slabs(self.scan, slices) if index in slab)
        return [own for own in slab if own in (self.settings.run.slices or slab)]

    def reads(self, index: int, motions: Mapping[int, Motion]) -> Sequence[int]:
        if not motions[index].is_in_space:
            return [index]
        return with_neighbours(
            self.block(index, motions), sorted(own for own in motions if motions[own].is_in_space)
        )

    def _slab(self, index: int, motions: Mapping[int, Motion]) -> SlabSolver:
        if self.settings.image.is_planar:
            raise InputError(
                "The operator nufft and the solvers admm and proximal work in the plane; "
                "set the motion model to in-plane."
            )
        whole = self._stack([own for own in motions if motions[own].is_in_space])
        slab = self._stack(self.reads(index, motions))
        return SlabSolver(self.workspace, slab, whole, motions, self.settings.image, self.own)

    def reconstruct(self, index: int, motions: Mapping[int, Motion]) -> Steps[dict[int, Solution]]:
        if not motions[index].is_in_space:
            return (yield from super().reconstruct(index, motions))
        solver, block = self._slab(index, motions), self.block(index, motions)
        solved = yield from solver.solve(index, block)
        plain = self.workspace.map(self.uncorrected, block)
        return {
            own: Solution(
                solved[own],
                before,
                motions[own].weights[self.head(own).data.readouts["shot"]],
                motions[own],
                unseen=solver.unseen(own),
            )
            for own, before in zip(block, plain, strict=True)
        }

    def encoding(self, index: int, motions: Mapping[int, Motion]) -> tuple[Encoding, Tensor, Tensor]:
        if motions and motions[index].is_in_space:
            return self._slab(index, motions).encoding(index)
        return super().encoding(index, motions)
