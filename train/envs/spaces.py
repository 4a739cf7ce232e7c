"""From Gymnasium's spaces to the spec's layouts and bins."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from gymnasium import Env, Space, spaces
from gymnasium.vector import VectorEnv

from bdq.errors import ConfigError, ContractError
from bdq.layout import Field, Layout, Path, name_of
from bdq.spec import MASK_KEY, Spec
from bdq.state import inner_bounds
from bdq.train.config import Config
from bdq.train.config.algorithms import ALGORITHMS

from .interface import with_privileged, with_state
from .masks import has_mask_in_observation
from .precision import FEWEST_LEVELS

EXACT_INTEGERS = 2**24  # float32 holds every whole number up to here
CENTRED_BIN_POWER = 1.5
OFF_CENTRE = 0.01  # of a range: ends that differ less in size than this are taken as equal
UNBOUNDED = 1e30  # the largest float often stands for "no bound"
MAX_CHOICES = 10_000  # of one discrete value


def spec_of(observation_space: Space, action_space: Space, masked: bool, config: Config) -> Spec:
    action = action_layout(action_space, config.action_bounds)
    observation = observation_layout(observation_space)
    if ALGORITHMS[config.algo].continuous:
        in_observation = any(field.path[:1] == (MASK_KEY,) for field in observation.fields)
        _check_continuous(action, masked or in_observation, config.algo)
        spec = Spec(observation, action, None)
    else:
        bins = bins_of(action, config)
        in_observation = not masked and has_mask_in_observation(observation, action, bins)
        spec = Spec(observation, action, bins, masked, mask_in_observation=in_observation)
    spec = with_state(with_privileged(spec, config.privileged), config)
    return replace(spec, observation_bounds=declared_bounds(observation_space, spec.observation))


def declared_bounds(space: Space, layout: Layout) -> tuple[tuple[float | None, ...], ...] | None:
    """The least and the most of each of `layout`'s values, or None if no Box value has either."""
    leaves = {field.path: field for field in fields_of(layout.name, space)}
    fields = [leaves[field.path] for field in layout.fields]
    bounds = np.hstack([(field.low, field.high) for field in fields])
    # EnvPool declares the smallest positive float as the lower bound of what has none.
    given = (np.abs(bounds) <= UNBOUNDED) & ((bounds == 0) | (np.abs(bounds) > 1 / UNBOUNDED))
    boxed = np.repeat([f.kind == "box" for f in fields], [f.size for f in fields])
    if layout.is_image or not (given & boxed).any():
        return None
    rounded = (np.where(given, bounds, 0).astype(np.float32) + 0).astype(object)
    rounded[~given] = None
    return tuple(map(tuple, rounded.tolist()))


def spaces_of(env: Env | VectorEnv) -> tuple[Space, Space]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def check_fits(env: Env | VectorEnv, spec: Spec) -> None:
    """Refuse an environment whose spaces are not the policy's. The order of keys is free."""
    for layout, space in zip((spec.observation, spec.action), spaces_of(env), strict=True):
        check_fields(layout, fields_of(layout.name, space), "environment")


def check_fields(layout: Layout, fields: Iterable[Field], owner: str) -> None:
    """Refuse the fields of an environment or a log, if they are not those of a policy's layout."""
    theirs = {field.path: field for field in fields}
    ours = {field.path: field for field in layout.fields}
    for path in [*ours, *(p for p in theirs if not (p and p[0] in layout.optional))]:
        if fault := _misfit(ours.get(path), theirs.get(path), owner):
            raise ContractError(
                f"the {owner} does not fit the policy: {name_of(layout.name, path)} {fault}"
            )


def _misfit(ours: Field | None, theirs: Field | None, owner: str) -> str | None:
    if ours is None or theirs is None:
        return f"is only in the {'policy' if ours else owner}"
    if (ours.kind, ours.shape) != (theirs.kind, theirs.shape):
        return f"is {theirs.kind} {theirs.shape}, and the policy has {ours.kind} {ours.shape}"
    if ours.low:  # an infinite bound of theirs is where training set action_bounds
        bounds = np.array([theirs.low, theirs.high])
        if ((bounds != [ours.low, ours.high]) & ~is_unbounded(bounds, theirs)).any():
            return "has other bounds than the policy's"
    return None


def random_action(
    spec: Spec, mask: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray | None:
    """A flat action that the mask allows, or None if it allows none."""
    if not spec.bins:
        return rng.uniform(*spec.action_bounds).astype(np.float32)
    flags = np.ones(sum(spec.bin_counts), bool) if mask is None else mask
    allowed = spec.split_mask(flags)
    if not all(map(np.any, allowed)):
        return None
    picks = (
        values[rng.choice(np.flatnonzero(ok))]
        for values, ok in zip(spec.bins, allowed, strict=True)
    )
    return np.fromiter(picks, np.float32)


def observation_layout(space: Space) -> Layout:
    fields = (
        replace(field, low=(), high=()) if field.kind == "box" else field
        for field in fields_of("observation", space)
    )
    return _checked(Layout("observation", tuple(fields)))


def action_layout(space: Space, bounds: tuple[float, float] | None = None) -> Layout:
    """`bounds` stand in for the space's infinite ones."""
    fields = (_bounded(field, bounds) for field in fields_of("action", space))
    layout = _checked(Layout("action", tuple(fields)))
    if layout.is_image:
        raise ConfigError("an image cannot be an action")
    return layout


def bins_of(action: Layout, config: Config) -> tuple[tuple[float, ...], ...]:
    """The values that each branch chooses from."""
    remaining = iter(box_bin_counts(action, config))
    return tuple(
        tuple(
            _spaced(low, high, next(remaining), config.bin_power, field.whole).tolist()
            if field.kind == "box"
            else np.arange(low, high + 1).tolist()
        )
        for field in action.fields
        for low, high in zip(field.low, field.high, strict=True)
    )


def box_bin_counts(action: Layout, config: Config) -> list[int]:
    boxed = sum(field.size for field in action.fields if field.kind == "box")
    counts = config.bins if isinstance(config.bins, list) else [config.bins] * boxed
    if len(counts) != boxed:
        raise ConfigError(f"bins has {len(counts)} counts, and the action has {boxed} Box values")
    return counts


def is_unbounded(bounds: np.ndarray, field: Field) -> np.ndarray:
    return np.abs(bounds) > (EXACT_INTEGERS if field.whole else UNBOUNDED)


def _spaced(
    low: float, high: float, count: int, chosen_power: float | None, whole: bool
) -> np.ndarray:
    if whole and high - low < count:
        return np.arange(low, high + 1)
    # Zero is nothing special in a range such as 0 to 10 V, or that of a knee's angle.
    centred = abs(low + high) <= OFF_CENTRE * (high - low)
    power = chosen_power or (CENTRED_BIN_POWER if centred else 1.0)
    ends = np.array([low, high])
    warped = np.sign(ends) * np.abs(ends) ** (1 / power)
    share = np.arange(count) / (count - 1)
    points = warped[0] * (1 - share) + warped[1] * share  # exactly 0 amid a symmetric range
    values = np.sign(points) * np.abs(points) ** power
    if not (chosen_power or centred) and low < 0 < high:  # it may still mean "do nothing"
        values[np.abs(values).argmin()] = 0
    values[[0, -1]] = ends
    values = values.round() if whole else values
    return np.unique(values.astype(np.float32).clip(*inner_bounds(ends[:1], ends[1:]))) + 0.0


def fields_of(root: str, space: Space, path: Path = ()) -> Iterator[Field]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        if not len(space):
            raise ConfigError(f"{name_of(root, path)} is an empty {type(space).__name__}")
        for key, child in children:
            if isinstance(space, spaces.Dict) and not isinstance(key, str):
                raise ConfigError(f"{name_of(root, path)} has the key {key!r}: keys must be text")
            yield from fields_of(root, child, (*path, key))
    else:
        yield _leaf(root, space, path)


def _leaf(root: str, space: Space, path: Path) -> Field:
    def field(kind: str, low: object, high: object) -> Field:
        shape = tuple(map(int, space.shape or ()))
        low, high = (
            tuple(np.broadcast_to(np.asarray(bound, float), shape).ravel().tolist())
            for bound in (low, high)
        )
        return Field(path, kind, shape, np.dtype(space.dtype).name, low, high)  # type: ignore[arg-type]

    if isinstance(space, spaces.Box):
        return field("box", space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return field("discrete", space.start, int(space.start) + int(space.n) - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return field("multi_discrete", space.start, space.start.astype(float) + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return field("multi_binary", 0, 1)
    raise ConfigError(
        f"{name_of(root, path)} is a {type(space).__name__} space; bdq takes Box, Discrete, "
        "MultiDiscrete, MultiBinary, and Dict or Tuple of them. Encode it as one of those, or "
        "drop the key with the wrapper gymnasium.wrappers:FilterObservation"
    )


def _bounded(field: Field, bounds: tuple[float, float] | None) -> Field:
    if field.kind != "box":
        return field
    ends = np.array([field.low, field.high])
    unbounded = is_unbounded(ends, field).any(0)
    if bounds:
        rounded = (np.ceil(bounds[0]), np.floor(bounds[1]))
        stand_in = np.array(rounded) if field.whole else np.array(bounds, field.dtype)
        ends = np.where(is_unbounded(ends, field), stand_in[:, None], ends)
        unbounded = ends[0] > ends[1]
    low, high = ends
    if unbounded.any():
        index = int(unbounded.argmax())
        raise ConfigError(
            f"{Layout('action', (field,)).label(index)} is unbounded, from {field.low[index]:g} "
            f"to {field.high[index]:g}: set action_bounds (--action-bounds LOW HIGH) to bound it"
        )
    coarse = (low < high) & (high - low < FEWEST_LEVELS * np.finfo(np.float32).eps * np.abs(low))
    if field.dtype == "float64" and coarse.any():
        index = int(coarse.argmax())
        raise ConfigError(
            f"{Layout('action', (field,)).label(index)} lies between {low[index]:.15g} and "
            f"{high[index]:.15g}, and float32 cannot tell those apart: subtract {low[index]:.15g}"
        )
    return replace(field, low=tuple(low.tolist()), high=tuple(high.tolist()))


def _check_continuous(action: Layout, masked: bool, algo: str) -> None:
    if masked:
        raise ConfigError(f"{algo} has no bins, so it cannot honour action masks: use bdq")
    for field in action.fields:
        if field.whole:
            name = name_of(action.name, field.path)
            raise ConfigError(f"{algo} needs continuous actions, and {name} is discrete: use bdq")


def _checked(layout: Layout) -> Layout:
    if not layout.size:
        raise ConfigError(f"the {layout.name} has no values")
    for field in layout.fields:
        name = name_of(layout.name, field.path)
        if field.whole and max(map(abs, field.low + field.high), default=0) > EXACT_INTEGERS:
            raise ConfigError(f"{name} goes past {EXACT_INTEGERS}, where float32 is not exact")
        if field.kind != "box" and (np.subtract(field.high, field.low) >= MAX_CHOICES).any():
            raise ConfigError(f"{name} has more than {MAX_CHOICES} choices: make it a Box")
    return layout
