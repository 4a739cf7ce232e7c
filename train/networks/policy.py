"""One module from raw observation to action. Evaluating and exporting both run it."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bdq.actor import Actor, refuse_nan
from bdq.errors import ConfigError
from bdq.spec import Spec
from bdq.state import Arrays
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS
from bdq.train.inputs import network_spec, value_fields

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
    def __init__(self, features: Features | Pixels, network: Network, spec: Spec) -> None:
        super().__init__()
        self.features, self.network, self.spec = features, network, spec

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def forward(
        self, observation: Tensor, mask: Tensor | None = None, state: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """The action, its bins' indices if it has bins, and the next state if it has one.

        A row with no right action is NaN, with indices of -1.
        """
        if not (rules := self.spec.state_rules):
            return self.choose(observation, mask)
        arrays = Arrays(torch, observation.new_tensor)
        memory = rules.memory(observation, state, arrays)
        inputs = torch.cat([observation, memory], 1)
        action, *indices = self.choose(inputs, mask, lambda x: rules.command(x, memory, arrays))
        return action, *indices, rules.next_state(observation, memory, action, arrays)

    def choose(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        command: Callable[[Tensor], Tensor] = lambda target: target,
        bonus: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The greedy choice for stored rows (see inputs.py), which `command` makes an action."""
        mask = self.mask_for(inputs) if mask is None else mask
        outputs = self.network(self.features(self.public(inputs)))
        choice = self.network.greedy(outputs if bonus is None else outputs + bonus, mask)
        marker = self.invalid_marker(inputs, mask) + nan_unless_finite(outputs)
        action = command(self.network.action(choice)) + marker  # last, since a clip may drop a NaN
        if self.network.grid is None:
            return (action,)
        return action, torch.where(marker == 0, choice, -1)

    def public(self, inputs: Tensor) -> Tensor:
        """Stored rows without what only values read."""
        if not value_fields(self.spec):
            return inputs
        rules = self.spec.state_rules
        return inputs[:, : self.spec.observation.size + (rules.memory_size if rules else 0)]

    def mask_for(self, observation: Tensor, mask: Tensor | None = None) -> Tensor | None:
        """The mask in force: the one given, or the observation's own."""
        columns = self.spec.mask_columns
        return mask if columns is None else observation[:, columns] != 0

    def invalid_marker(self, observation: Tensor, mask: Tensor | None = None) -> Tensor:
        """`[B, 1]`: NaN for an input that has no right action, else 0."""
        marker = self.features.invalid_marker(self.public(observation))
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

    def tensors(self, *arrays: np.ndarray | None) -> tuple[Any, ...]:
        """Arrays as the arguments of `forward`."""
        device = self.device
        return tuple(None if x is None else torch.tensor(x, device=device) for x in arrays)


def build_policy(spec: Spec, config: Config) -> Policy:
    layout, constants = network_spec(spec).observation, config.constants
    features = (
        Pixels(layout)
        if layout.is_image
        else Features(layout, config.normalize, constants.observation_clip, constants.relative_goal)
    )
    _check_size(features.shape, spec, config)
    network = resolve_name(f"{__package__}.{ALGORITHMS[config.algo].network}")
    with seeded(config.seed):
        return Policy(features, network(features.shape, spec, config), spec)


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

    def outputs(
        self, observations: np.ndarray, masks: np.ndarray | None, state: np.ndarray | None = None
    ) -> list[np.ndarray]:
        with torch.inference_mode():
            results = self.policy(*self.policy.tensors(observations, masks, state))
        outputs = [result.numpy(force=True) for result in results]
        refuse_nan(self.spec, outputs[0], observations, masks, state)
        return outputs

    def act_rows(self, observations: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        state = self.state_for(len(observations))
        outputs = self.outputs(observations, masks, state)
        if state is not None:
            self.advance(state, outputs[-1].copy())  # it can be the action's own array
        return outputs[0]
