"""What the loop asks of an agent, and what all agents share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bdq.spec import Spec

from ..config import Config, between
from ..exploration import Explorer
from ..hardware import learning_dtype
from ..policy import Policy
from ..replay import Replay, Windows

CHUNK_ROWS = 512  # a pass over more rows than this falls out of the cache


class Moment(NamedTuple):
    """Where a run stands when a round of updates begins."""

    progress: float  # from 0 to 1 over the budget
    step: int
    updates: int  # done so far
    reward_scale: float


class Agent(nn.Module, ABC):
    """Its `state_dict` holds every network that it trains or keeps."""

    optimizer: torch.optim.Optimizer

    def __init__(self, policy: Policy, spec: Spec, config: Config) -> None:
        super().__init__()
        self.policy, self.spec, self.config = policy, spec, config
        self.device = policy.features.mean.device
        self.dtype = learning_dtype(config, self.device)

    @abstractmethod
    def learn(
        self, replay: Replay, updates: int, moment: Moment, rng: np.random.Generator
    ) -> float:
        """Run a round of updates, and return their mean loss."""

    def explorer(self, policy: Policy) -> Explorer:
        """What acts in the environments, with `policy` or a copy of it."""
        return Explorer(policy, self.spec, self.config)

    def state(self) -> dict[str, np.ndarray]:
        tensors = {f"networks.{name}": value for name, value in self.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": value for name, value in moments.items()}
        return {name: value.numpy(force=True) for name, value in tensors.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        networks: dict[str, Tensor] = {}
        moments: dict[int, dict[str, Tensor]] = {}
        for key, array in state.items():
            part, _, name = key.partition(".")
            if part == "networks":
                networks[name] = torch.from_numpy(array)
            else:
                index, _, name = name.partition(".")
                moments.setdefault(int(index), {})[name] = torch.from_numpy(array)
        self.load_state_dict(networks)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def _optimize(self, *trained: nn.Module) -> None:
        self._trained = [parameter for module in trained for parameter in module.parameters()]
        self.optimizer = torch.optim.Adam(self._trained, fused=True)

    def _set_rate(self, progress: float) -> None:
        self.optimizer.param_groups[0]["lr"] = between(self.config.learning_rate, progress)

    def _descend(self, loss: Tensor) -> None:
        for parameter in self._trained:
            parameter.grad = None
        loss.backward()
        if limit := self.config.max_grad_norm:
            self._clip_each(limit)
        self.optimizer.step()

    def _clip_each(self, limit: float) -> None:
        gradients = [p.grad.view(-1) for p in self._trained if p.grad is not None]
        for gradient in gradients:
            if (norm := float(gradient.dot(gradient)) ** 0.5) > limit:
                gradient.mul_(limit / norm)

    @torch.no_grad()
    def _follow(self, target: nn.Module, online: nn.Module, done: int, updates: int) -> None:
        """Move a target network as far as `updates` more updates call for."""
        interval = self.config.target_interval
        if moves := (done + updates) // interval - done // interval:
            share = 1 - (1 - self.config.target_rate) ** moves
            for behind, ahead in zip(target.parameters(), online.parameters(), strict=True):
                behind.lerp_(ahead, share)

    def _rows(self, array: np.ndarray) -> Tensor:
        """A `[length + 1, windows, ...]` array as one tensor of rows."""
        return torch.from_numpy(array).flatten(0, 1).to(self.device)

    def _features(self, windows: Windows) -> Tensor:
        rows = self._rows(windows.observations).split(CHUNK_ROWS)
        return torch.cat([self.policy.features(chunk).to(self.dtype) for chunk in rows])

    def _batches(self, windows: Windows, count: int, rng: np.random.Generator) -> Iterator[Tensor]:
        """`count` batches of the windows' steps, shuffled. All have one size, as kernels like."""
        steps = rng.permutation(np.flatnonzero(windows.is_step[:-1]))
        batches = np.resize(steps, (count, self.config.batch_size))
        return iter(torch.from_numpy(batches).to(self.device))
