"""What every linear operator offers."""

from abc import ABC, abstractmethod

from torch import Tensor


class Operator(ABC):
    """A linear map A between complex tensors. Each operator states its shapes."""

    @abstractmethod
    def forward(self, values: Tensor, /) -> Tensor:
        """A x."""

    @abstractmethod
    def adjoint(self, values: Tensor, /) -> Tensor:
        """A^H y, exactly."""

    def normal(self, values: Tensor, /) -> Tensor:
        """A^H A x. Operators that can skip the samples in between override this."""
        return self.adjoint(self.forward(values))
