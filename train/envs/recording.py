"""Wrappers that keep what an evaluation did: as a video, or as a Minari dataset."""

import copy
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import imageio.v2 as imageio
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from bdq.errors import ConfigError, needs_extra
from bdq.layout import name_of
from bdq.spec import MASK_KEY, Spec

from .masks import mask_method, with_mask
from .spaces import fields_of

MOST_FRAMES_A_SECOND = 50  # faster simulators skip frames, and still play in real time


class VideoRecorder(gymnasium.Wrapper):
    """Writes frames as they come, so a long video takes no more memory than a short one."""

    def __init__(self, env: gymnasium.Env, path: Path) -> None:
        super().__init__(env)
        if path.suffix not in (".mp4", ".gif"):
            raise ConfigError(f"a video is an .mp4 or a .gif, not {path.name!r}")
        rate = env.metadata.get("render_fps", 30)
        self._stride, self._steps = -(-rate // MOST_FRAMES_A_SECOND), 0
        rate /= self._stride
        options = {"fps": rate} if path.suffix == ".mp4" else {"duration": 1000 / rate, "loop": 0}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._writer = imageio.get_writer(path, mode="I", **options)

    def step(self, action: Any) -> Any:
        if self._steps % self._stride == 0:
            if (frame := self.env.render()) is None:
                raise ConfigError("the environment renders no frames, so there can be no video")
            self._writer.append_data(np.asarray(frame))
        self._steps += 1
        return self.env.step(action)

    def close(self) -> None:
        self._writer.close()
        super().close()


class DatasetRecorder(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, name: str, spec: Spec) -> None:
        super().__init__(env)
        for root, space in ("observation", env.observation_space), ("action", env.action_space):
            for field in fields_of(root, space):
                if any(key in ("", ".") or "/" in str(key) for key in field.path):
                    raise ConfigError(
                        f"a Minari dataset cannot store {name_of(root, field.path)}, since HDF5 "
                        "reads the key as a path: rename it"
                    )
        self._spec, self._mask_method = spec, mask_method(env) if spec.masked else None
        with needs_extra("offline"):
            import minari
        # Now, and not after all the episodes have been played.
        try:
            minari.dataset.minari_dataset.parse_dataset_id(name)
        except TypeError, ValueError:  # the first, for a missing version
            raise ConfigError(f"{name!r} is not a Minari id such as hopper-v0") from None
        if minari.storage.get_dataset_path(name).exists():
            raise ConfigError(f"the dataset {name!r} already exists: choose another version")
        self._name = name
        self._episodes: list[list[tuple]] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episodes.append([copy.deepcopy((observation, self._mask(info)))])
        return observation, info

    def step(self, action: Any) -> Any:
        observation, *outcome, info = result = self.env.step(action)
        self._episodes[-1].append(copy.deepcopy((observation, self._mask(info), action, *outcome)))
        return result

    def save(self) -> None:
        import minari

        with warnings.catch_warnings(action="ignore"):  # it would like an author and a link
            minari.create_dataset_from_buffers(
                self._name,
                [minari.data_collector.EpisodeBuffer(**self._fields(e)) for e in self._episodes],
                observation_space=self.observation_space,
                action_space=self.action_space,
                jpeg_encoding=False,  # its default would blur what the policy saw
            )

    def _mask(self, info: dict[str, Any]) -> np.ndarray | None:
        mask = with_mask(info, self._mask_method).get(MASK_KEY)
        return None if mask is None else self._spec.flatten_mask(mask)

    def _fields(self, episode: list[tuple]) -> dict[str, Any]:
        observations, masks = zip(*(entry[:2] for entry in episode), strict=True)
        actions, rewards, terminations, truncations = zip(
            *(e[2:] for e in episode[1:]), strict=True
        )
        infos = {}
        if masks[0] is not None:  # a terminal state may have none
            infos[MASK_KEY] = np.array([masks[0] if mask is None else mask for mask in masks])
        return {
            "observations": _stacked(self.observation_space, observations),
            "actions": _stacked(self.action_space, actions),
            "rewards": np.array(rewards),
            "terminations": np.array(terminations),
            "truncations": np.array(truncations),
            "infos": infos,
        }


def _stacked(space: gymnasium.Space, values: tuple) -> Any:
    stack: Any = create_empty_array(space, len(values))
    return concatenate(space, values, stack)
