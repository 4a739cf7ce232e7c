"""From raw observations to what a network reads. This is part of the exported graph."""

import numpy as np
import torch
from torch import Tensor, nn

from bdq.layout import MIN_IMAGE_SIDE, Layout
from bdq.train.replay.hindsight import ACHIEVED, DESIRED


def nan_unless_finite(x: Tensor) -> Tensor:
    """`[B, 1]`: 0 for a finite row and NaN for any other, in a form that graph optimisers keep."""
    return (x - x).flatten(1).sum(1, keepdim=True)


def nan_unless(good: Tensor) -> Tensor:
    return torch.where(good, 0.0, torch.nan)


def goal_origins(layout: Layout) -> dict[int, int]:
    """The achieved goal's column for each of the desired goal's, if both are measured values."""
    boxes = {
        field.path: range(span.start, span.stop)
        for field, span in zip(layout.fields, layout.slices, strict=True)
        if field.kind == "box"
    }
    return dict(zip(boxes.get((DESIRED,), ()), boxes.get((ACHIEVED,), ()), strict=False))


class Features(nn.Module):
    """Normalises measured values, and turns each categorical one into a one-hot vector."""

    mean: Tensor
    scale: Tensor
    measured: Tensor
    columns: Tensor
    categories: Tensor
    origins: Tensor
    is_relative: Tensor

    def __init__(
        self, layout: Layout, normalize: bool, clip: float, relative_goal: bool = False
    ) -> None:
        """With `relative_goal`, a desired goal is measured from the achieved one."""
        super().__init__()
        measured: list[int] = []
        columns: list[int] = []
        categories: list[int] = []
        for field, span in zip(layout.fields, layout.slices, strict=True):
            if field.kind == "box":
                measured += range(span.start, span.stop)
            for column, (low, high) in enumerate(
                zip(field.low, field.high, strict=True), span.start
            ):
                choices = range(int(low), int(high) + 1)
                columns += [column] * len(choices)
                categories += choices
        self.normalize, self.clip = normalize, clip
        self.shape: tuple[int, ...] = (len(measured) + len(columns),)
        self.categorical = layout.size - len(measured)
        self.register_buffer("mean", torch.zeros(len(measured)))
        self.register_buffer("scale", torch.ones(len(measured)))
        self.register_buffer("measured", torch.tensor(measured).long(), persistent=False)
        self.register_buffer("columns", torch.tensor(columns).long(), persistent=False)
        self.register_buffer("categories", torch.tensor(categories).float(), persistent=False)
        origins = goal_origins(layout) if relative_goal else {}
        self.relative = bool(origins)
        origin_of = [origins.get(column, column) for column in range(layout.size)]
        is_relative = [column in origins for column in range(layout.size)]
        self.register_buffer("origins", torch.tensor(origin_of), persistent=False)
        self.register_buffer("is_relative", torch.tensor(is_relative).float(), persistent=False)

    def forward(self, observation: Tensor) -> Tensor:
        if self.relative:
            observation = observation - self.is_relative * observation.index_select(1, self.origins)
        if not self.categorical:
            return self._normalized(observation)
        if not len(self.measured):
            return self._one_hot(observation)
        measured = self._normalized(observation.index_select(1, self.measured))
        return torch.cat([measured, self._one_hot(observation)], 1)

    def invalid_marker(self, observation: Tensor) -> Tensor:
        """`[B, 1]`: NaN where a value is not finite or is not one of its categories, else 0."""
        marker = nan_unless_finite(observation)  # before any clip can hide an infinity
        if self.categorical:
            matches = self._one_hot(observation).sum(1, keepdim=True)
            return marker + nan_unless(matches == self.categorical)
        return marker

    def fit(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Take the statistics of the flat observations. A constant value is ignored."""
        measured = self.measured.cpu().numpy()
        mean, std = mean[measured], std[measured]
        varies = std > np.maximum(1e-9 * np.abs(mean), 1e-37)
        self.mean.copy_(torch.from_numpy(mean)).mul_(1 - self.is_relative[self.measured])
        self.scale.copy_(torch.from_numpy(np.divide(1, std, np.zeros_like(std), where=varies)))

    def _normalized(self, x: Tensor) -> Tensor:
        if not self.normalize:
            return x
        return (x - self.mean).mul_(self.scale).clamp_(-self.clip, self.clip)

    def _one_hot(self, observation: Tensor) -> Tensor:
        return (observation.index_select(1, self.columns) == self.categories).float()


class Pixels(nn.Module):
    """uint8 images as `[B, channels, height, width]` from 0 to 1. Any short axis is channels."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        shape = layout.row_shape
        axes = sorted(range(len(shape)), key=lambda axis: shape[axis] >= MIN_IMAGE_SIDE)
        height, width = shape[axes[-2]], shape[axes[-1]]
        self.axes = 0, *(axis + 1 for axis in axes)
        self.shape: tuple[int, ...] = layout.size // (height * width), height, width

    def forward(self, observation: Tensor) -> Tensor:
        return observation.permute(self.axes).reshape(-1, *self.shape).float().div_(255)

    def invalid_marker(self, observation: Tensor) -> Tensor:
        """Every image is valid."""
        return torch.zeros(observation.shape[0], 1, device=observation.device)

    def fit(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Pixels have a fixed range."""
