"""One module from raw observation to action. Exploring, evaluating and exporting all run it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor, nn

from bdq.actor import Actor, refuse_nan
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS

from .base import Network
from .features import Features, Pixels, nan_unless, nan_unless_finite


class Checkpointed(nn.Module):
    """A module that goes into a checkpoint, as arrays."""

    def state(self) -> dict[str, np.ndarray]:
        return {name: value.numpy(force=True) for name, value in self.state_dict().items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})


class Policy(Checkpointed):
    def __init__(self, features: Features | Pixels, network: Network) -> None:
        super().__init__()
        self.features = features
        self.network = network

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def forward(self, observation: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        """The action and, if it has bins, their indices. A row with no action is NaN and -1."""
        outputs = self.network(self.features(observation))
        choice = self.network.greedy(outputs, mask)
        marker = self.invalid_marker(observation, mask) + nan_unless_finite(outputs)
        action = self.network.action(choice) + marker
        if self.network.grid is None:
            return (action,)
        return action, torch.where(marker == 0, choice, -1)

    def invalid_marker(self, observation: Tensor, mask: Tensor | None = None) -> Tensor:
        """`[B, 1]`: NaN for an input that has no right action, else 0."""
        marker = self.features.invalid_marker(observation)
        if mask is None or self.network.grid is None:
            return marker
        return marker + nan_unless(self.network.grid.leaves_a_choice(mask))

    def tensors(self, observations: np.ndarray, masks: np.ndarray | None) -> tuple[Tensor, ...]:
        """Arrays as the arguments of `forward`."""
        device = self.device
        return tuple(torch.tensor(x, device=device) for x in (observations, masks) if x is not None)


def build_policy(spec: Spec, config: Config) -> Policy:
    layout, clip = spec.observation, config.constants.observation_clip
    features = Pixels(layout) if layout.is_image else Features(layout, config.normalize, clip)
    network = resolve_name(f"{__package__}.{ALGORITHMS[config.algo].network}")
    with seeded(config.seed):
        return Policy(features, network(features.shape, spec, config))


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
