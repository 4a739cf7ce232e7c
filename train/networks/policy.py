"""One module from raw observation to action. Exploring, evaluating and exporting all run it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from bdq.actor import Actor, refuse_nan
from bdq.errors import ConfigError
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS

from .base import Network
from .features import Features, Pixels, nan_unless, nan_unless_finite

MOST_WEIGHTS = 250_000_000  # a gigabyte, of which training keeps six copies


class Checkpointed(nn.Module):
    """A module that goes into a checkpoint, as arrays."""

    def state(self) -> dict[str, np.ndarray]:
        return {name: value.numpy(force=True) for name, value in self.state_dict().items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})


class Policy(Checkpointed):
    def __init__(
        self, features: Features | Pixels, network: Network, mask_columns: slice | None
    ) -> None:
        super().__init__()
        self.mask_columns = mask_columns  # of the observation, if that holds the mask
        self.features = features
        self.network = network

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def forward(self, observation: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        """The action and, if it has bins, their indices. A row with no action is NaN and -1."""
        mask = self.mask_for(observation) if mask is None else mask
        outputs = self.network(self.features(observation))
        choice = self.network.greedy(outputs, mask)
        marker = self.invalid_marker(observation, mask) + nan_unless_finite(outputs)
        action = self.network.action(choice) + marker
        if self.network.grid is None:
            return (action,)
        return action, torch.where(marker == 0, choice, -1)

    def mask_for(self, observation: Tensor, mask: Tensor | None = None) -> Tensor | None:
        """The mask in force: the one given, or the observation's own."""
        return mask if self.mask_columns is None else observation[:, self.mask_columns] != 0

    def invalid_marker(self, observation: Tensor, mask: Tensor | None = None) -> Tensor:
        """`[B, 1]`: NaN for an input that has no right action, else 0."""
        marker = self.features.invalid_marker(observation)
        if mask is None or self.network.grid is None:
            return marker
        return marker + nan_unless(self.network.grid.leaves_a_choice(mask))

    def weights(self) -> list[np.ndarray]:
        """All that another copy of the policy needs to act alike. On a CPU these are views."""
        return [tensor.numpy(force=True) for tensor in self._tensors]

    def copy_from(self, weights: list[np.ndarray]) -> None:
        for tensor, weight in zip(self._tensors, weights, strict=True):
            tensor.copy_(torch.from_numpy(weight))

    @property
    def _tensors(self) -> Iterable[Tensor]:
        return self.state_dict().values()

    def tensors(self, observations: np.ndarray, masks: np.ndarray | None) -> tuple[Tensor, ...]:
        """Arrays as the arguments of `forward`."""
        device = self.device
        return tuple(torch.tensor(x, device=device) for x in (observations, masks) if x is not None)


def build_policy(spec: Spec, config: Config) -> Policy:
    layout, clip = spec.observation, config.constants.observation_clip
    features = Pixels(layout) if layout.is_image else Features(layout, config.normalize, clip)
    _check_size(features.shape, spec, config)
    network = resolve_name(f"{__package__}.{ALGORITHMS[config.algo].network}")
    with seeded(config.seed):
        return Policy(features, network(features.shape, spec, config), spec.mask_columns)


def _check_size(inputs: tuple[int, ...], spec: Spec, config: Config) -> None:
    """Refuse before allocating. The rough count takes an image's pixels for its features."""
    widths = [math.prod(inputs), *config.hidden]
    trunk = sum(before * after for before, after in pairwise(widths))
    branches, outputs = spec.action.size, sum(spec.bin_counts)
    heads = (1 + branches) * widths[-1] * config.head_hidden + outputs * (
        config.head_hidden or widths[-1]
    )
    if (count := trunk * (branches if config.algo == "idq" else 1) + heads) > MOST_WEIGHTS:
        raise ConfigError(
            f"the network would have about {count:,} weights, too many for memory and for one ONNX "
            f"file. The limit is {MOST_WEIGHTS:,}: lower hidden, head_hidden or bins"
        )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):  # the caller's generator stays as it was
        torch.default_generator.manual_seed(seed)
        yield


class TorchActor(Actor):
    def __init__(self, policy: Policy, spec: Spec) -> None:
        self.policy = policy
        self.spec = spec

    def outputs(self, observations: np.ndarray, masks: np.ndarray | None) -> list[np.ndarray]:
        with torch.inference_mode():
            results = self.policy(*self.policy.tensors(observations, masks))
        outputs = [result.numpy(force=True) for result in results]
        refuse_nan(self.spec, outputs[0], observations, masks)
        return outputs

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        return self.outputs(observations, masks)[0]
