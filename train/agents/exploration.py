"""Exploration for the off-policy algorithms."""

import numpy as np
import torch

from bdq.actor import any_true, refuse_nan
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.config.algorithms import ADVANTAGES, ALGORITHMS
from bdq.train.inputs import stored_spec
from bdq.train.networks.numpy_greedy import NumpyGreedy
from bdq.train.networks.policy import Policy
from bdq.train.replay.buffer import Replay

from .boltzmann import gumbel_noise, temperature_for
from .schedules import fading, linear_schedule

TEMPERATURE_ROWS = 256


def scaled_reward(config: Config) -> float:
    """About the size of a reward once it is scaled, before any has been seen."""
    return config.value_scale / 100 or 1.0


def distances_from_neutral(spec: Spec) -> np.ndarray:
    """`[N, n]`: each bin's squared distance from the middle of its range, from 0 to 1.

    It is 0 for categories, which have no middle, and for padding.
    """
    distances = np.zeros((spec.action.size, max(spec.bin_counts)), np.float32)
    for row, bins, whole in zip(distances, spec.bins or (), spec.action.whole, strict=True):
        if not whole and bins[-1] > bins[0]:
            row[: len(bins)] = np.interp(bins, (bins[0], bins[-1]), (-1, 1)) ** 2
    return distances


class Explorer:
    """Gaussian noise on continuous values if `noise` is set, and random bins on the others."""

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        self.policy, self.spec = policy, stored_spec(spec)
        self._config = config
        self.stand_in: NumpyGreedy | None = None  # if set, it chooses in the policy's place
        self.temperature = 0.0  # of Boltzmann exploration
        self._low, self._high = (bound.astype(np.float32) for bound in spec.action_bounds)
        # Noise could move an action into a bin that the mask forbids.
        self._noisy = (
            ~spec.action.whole
            & bool(config.noise)
            & (not (spec.masked or spec.mask_in_observation))
        )
        self._std = self._noisy * config.noise * (self._high / 2 - self._low / 2)
        self._adds_noise = bool(self._noisy.any())
        self._takes_random_bins = bool(spec.bins) and not self._noisy.all()
        self._counts = np.array(spec.bin_counts)
        self._table = np.array(
            [value for values in spec.bins or () for value in values], np.float32
        )
        self._starts = self._counts.cumsum() - self._counts
        self._pull = None
        self._reads_advantages = ALGORITHMS[config.algo].reads >= ADVANTAGES
        if config.neutral_pull and self._reads_advantages:
            self._pull = -config.neutral_pull * scaled_reward(config) * distances_from_neutral(spec)

    def figures(self, progress: float, warming_up: bool) -> dict[str, float]:
        """How much it explores at this point of the run."""
        figures = {"noise": self._config.noise} if self._adds_noise else {}
        if self._takes_random_bins:
            epsilon = 1.0 if warming_up else linear_schedule(self._config.epsilon, progress)
            figures["epsilon"] = epsilon
        return figures

    @torch.inference_mode()
    def next_temperature(self, replay: Replay, progress: float, rng: np.random.Generator) -> float:
        """The one that gives `boltzmann` on some replayed states."""
        share, policy = linear_schedule(self._config.boltzmann, progress), self.policy
        if not (share and self._reads_advantages and replay.arrays["is_step"].any()):
            return 0.0
        steps = replay.sample(TEMPERATURE_ROWS, 0, rng)
        rows, (mask,) = steps.observations[0], policy.tensors(steps.masks[0])
        mask = policy.mask_for(rows, mask if self.spec.masked else None)
        assert policy.network.grid is not None
        outputs = policy.network(policy.features(policy.public(rows)))
        scores = policy.network.grid.allowed_only(outputs, mask).numpy(force=True)
        if self._pull is not None:
            scores += fading(progress) * self._pull
        return temperature_for(scores, share, rng)

    def explore(
        self,
        observations: np.ndarray,
        masks: np.ndarray | None,
        progress: float,
        warming_up: bool,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions to execute, and the choices to store for them."""
        bonus = None if self._pull is None else fading(progress) * self._pull
        if self.temperature:
            shape = len(observations), len(self._counts), self._counts.max()
            noise = self.temperature * gumbel_noise(shape, rng)
            bonus = noise if bonus is None else bonus + noise
        actions, *indices = self.greedy(observations, masks, bonus)
        choices = indices[0] if indices else actions
        if (epsilon := self.figures(progress, warming_up).get("epsilon")) is not None:
            random = rng.random(choices.shape) < epsilon
            if self._adds_noise:
                random &= ~self._noisy
            if any_true(random):
                choices = np.where(random, self._random_bins(len(choices), masks, rng), choices)
                actions = self._table[self._starts + choices]
        if self._adds_noise:
            noise = (self._std * rng.standard_normal(actions.shape)).astype(np.float32)
            actions = (actions + noise).clip(self._low, self._high)
            choices = self.policy.network.choice(*self.policy.tensors(actions)).numpy(force=True)
        return actions, choices

    def greedy(
        self, rows: np.ndarray, masks: np.ndarray | None, bonus: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """The network's choice for stored rows: its values and, if it has bins, their indices.

        `bonus` is added to the network's outputs first.
        """
        if self.stand_in and (choices := self.stand_in.choices(rows, bonus)) is not None:
            return [self._table[self._starts + choices], choices]
        with torch.inference_mode():
            inputs, mask, added = self.policy.tensors(rows, masks, bonus)
            results = self.policy.choose(inputs, mask, bonus=added)
        outputs = [result.numpy(force=True) for result in results]
        refuse_nan(self.spec, outputs[0], rows, masks)
        return outputs

    def _random_bins(
        self, rows: int, masks: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        if masks is None:
            return (rng.random((rows, len(self._counts))) * self._counts).astype(np.int64)
        grid = self.policy.network.grid
        assert grid is not None
        draws = rng.random((rows, grid.branches, grid.width))
        with torch.inference_mode():
            return grid.allowed_only(*self.policy.tensors(draws, masks)).argmax(2).numpy(force=True)
