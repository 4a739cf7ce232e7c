"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of each weight matrix's gradients.

A layer's inputs are strongly correlated, so Adam spends its steps on a few large directions. Those
are axes in this basis, and Adam's scaling then lets the faint directions learn as quickly.
"""

import torch
from torch import Tensor, nn

from .optimizer import Optimizer

LONGEST_SIDE = 512  # a longer one keeps its axes, since a basis costs the cube of its length
SAMPLE_INTERVAL, SAMPLE_DECAY = 4, 0.97  # in updates, and for each sample
REFRESH_INTERVAL, EARLY_REFRESHES = 64, (4, 16, 32)  # in updates
SQUARES_DECAY = 0.99  # Adam's beta2


class Basis(nn.Module):
    """The eigenvectors Q of the running mean of G^T G, for gradients G with this many columns."""

    moment: Tensor
    vectors: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("moment", torch.zeros(size, size))
        self.register_buffer("vectors", torch.eye(size))

    def sample(self, gradient: Tensor) -> None:
        self.moment.addmm_(gradient.T, gradient, beta=SAMPLE_DECAY)

    def refresh(self, means: Tensor, squares: Tensor) -> None:
        """Find Q anew, and carry Adam's moments over to it in place."""
        # float32 can fail to converge. A loss that is not finite is the learner's to report.
        vectors = torch.linalg.eigh(self.moment.nan_to_num().double())[1].float()
        turn = self.vectors.T @ vectors
        self.vectors.copy_(vectors)
        means.copy_(means @ turn)
        squares.copy_(squares @ turn.square())


class Rotation(nn.Module):
    """G' = L^T G R for one weight matrix, with the bases L of its rows and R of its columns."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.rows, self.columns = (Basis(n) if n <= LONGEST_SIDE else None for n in weight.shape)

    def sample(self, gradient: Tensor) -> None:
        if self.rows:
            self.rows.sample(gradient.T)
        if self.columns:
            self.columns.sample(gradient)

    def refresh(self, means: Tensor, squares: Tensor) -> None:
        if self.rows:
            self.rows.refresh(means.T, squares.T)
        if self.columns:
            self.columns.refresh(means, squares)

    def rotated(self, matrix: Tensor) -> Tensor:
        matrix = self.rows.vectors.T @ matrix if self.rows else matrix
        return matrix @ self.columns.vectors if self.columns else matrix

    def restored(self, matrix: Tensor) -> Tensor:
        matrix = self.rows.vectors @ matrix if self.rows else matrix
        return matrix @ self.columns.vectors.T if self.columns else matrix


class Soap(Optimizer):
    """Adam's moments are kept in the rotated coordinates. Vectors are not rotated."""

    updates: Tensor

    def __init__(self, network: nn.Module, max_norm: float) -> None:
        super().__init__(network, max_norm)
        self._rotations = {i: Rotation(x) for i, x in enumerate(self._weights) if x.dim() == 2}
        self.rotations = nn.ModuleList(self._rotations.values()).to(self._weights[0].device)
        self.register_buffer("updates", torch.tensor(0))

    def _descend(self, gradients: list[Tensor], rate: float | Tensor) -> None:
        done, moved = int(self.updates), self._weights.copy()
        self.updates += 1
        for index, rotation in self._rotations.items():
            if done % SAMPLE_INTERVAL == 0 or done < EARLY_REFRESHES[-1]:
                rotation.sample(gradients[index])
            if done % REFRESH_INTERVAL == 0 or done in EARLY_REFRESHES:
                rotation.refresh(self._means[index], self._squares[index])
            gradients[index] = rotation.rotated(gradients[index])
            moved[index] = torch.zeros_like(gradients[index])  # it takes the step alone
        self._adam(moved, gradients, rate, SQUARES_DECAY)
        for index, rotation in self._rotations.items():
            self._weights[index].add_(rotation.restored(moved[index]))
