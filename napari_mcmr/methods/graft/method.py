"""The method `unrolled`."""

from collections.abc import Iterator

from torch import Tensor

from napari_mcmr.methods.cine.method import CineMethod
from napari_mcmr.methods.cine.problem import CineProblem, Step
from napari_mcmr.methods.graft.unrolled import unrolled


class Unrolled(CineMethod):
    def steps(self, problem: CineProblem, plain: Tensor) -> Iterator[Step]:
        cine, image = self.settings.cine, self.settings.image
        estimator = self.estimator(problem)
        return unrolled(
            problem, plain, estimator, image.strength, cine.rounds, image.iterations, cine.window, cine.decay
        )
