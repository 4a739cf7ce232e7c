"""BDQ's network: a shared trunk, one state value, and an advantage head for each branch."""

from torch import Tensor

from bdq.spec import Spec
from bdq.train.config import Config

from .base import Branched, QFunction, chosen
from .heads import LinearHeads, dueling_heads
from .layers import trunk


class BranchingQ(Branched, QFunction):
    def __init__(self, inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
        super().__init__(spec)
        grid = self.grid
        self.trunk = trunk(inputs, config)
        self.heads = dueling_heads(grid, config, ordered_branches(spec))
        self.branch_loss = config.branch_loss
        self.trunk_gradient = 1 / (grid.branches + 1) if config.scale_trunk_gradient else None

    def forward(self, features: Tensor) -> Tensor:
        """Equation 1: Q_d(s, a) = V(s) + A_d(s, a) - mean_a' A_d(s, a'), as `[B, N, n]`."""
        value, advantages = self.heads(self._shared(features))
        return value.unsqueeze(2) + advantages

    def _shared(self, features: Tensor) -> Tensor:
        """Equation 5, where it is on, scales the gradient that enters the trunk by 1 / (N + 1)."""
        shared = self.trunk(features)
        if self.trunk_gradient and shared.requires_grad:
            shared.register_hook(lambda gradient: gradient * self.trunk_gradient)
        return shared

    def value_at(self, features: Tensor, choice: Tensor) -> Tensor:
        heads = self.heads
        if self.branch_loss or not isinstance(heads, LinearHeads) or heads.table is None:
            return super().value_at(features, choice)
        return heads.mean_value(self._shared(features), choice)

    def best_value(self, features: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:  # a last state's mask may allow nothing
            return super().best_value(features, mask)
        # Finding which bin is best takes several times as long as finding its value.
        return self.bootstrap(self.grid.allowed_only(self(features), None).amax(2))

    def value(self, outputs: Tensor, choice: Tensor) -> Tensor:
        values = chosen(outputs, choice)
        return values if self.branch_loss else values.mean(1, keepdim=True)

    def bootstrap(self, values: Tensor) -> Tensor:
        """The mean over branches in equation 2: `[B, columns]` to `[B, 1]`."""
        return values.mean(1, keepdim=True)


def ordered_branches(spec: Spec) -> list[bool]:
    """For each branch, whether its bins are points on a line and not unrelated categories."""
    return [field.kind == "box" for field in spec.action.fields for _ in range(field.size)]
