"""What training sees beyond the observation that a controller sends.

A stored row is the observation, then the policy's memory of its state, then what only values read.
The policy's network reads the first two. With them in the row the task has no hidden state, so the
replay and the agents need to know nothing of filters or histories.
"""

from dataclasses import replace

from bdq.layout import Field, Layout
from bdq.spec import Spec

# A reward often shows what a history cannot, such as a speed over the ground.
LAST_REWARD = Field(("last reward",), "box", (), "float32")


def sees_last_reward(spec: Spec) -> bool:
    return bool(spec.state and spec.state.history > 1)


def value_fields(spec: Spec) -> tuple[Field, ...]:
    """What the state's value may read in training, and the choice of an action never does."""
    return spec.privileged + (LAST_REWARD,) * sees_last_reward(spec)


def simulated_spec(spec: Spec) -> Spec:
    """For the environment's own observations, privileged keys included."""
    return _with_fields(spec, spec.privileged)


def network_spec(spec: Spec) -> Spec:
    return _with_fields(spec, _memory_fields(spec))


def stored_spec(spec: Spec) -> Spec:
    return _with_fields(spec, _memory_fields(spec) + value_fields(spec))


def _with_fields(spec: Spec, more: tuple[Field, ...]) -> Spec:
    if not (spec.state or spec.privileged):
        return spec
    optional = spec.observation.optional - {field.path[0] for field in more}
    layout = Layout(spec.observation.name, spec.observation.fields + more, optional)
    return replace(spec, observation=layout, state=None, privileged=(), observation_names=None)


def _memory_fields(spec: Spec) -> tuple[Field, ...]:
    if not (rules := spec.state_rules):
        return ()
    actions = [replace(f, low=(), high=()) if f.kind == "box" else f for f in spec.action.fields]
    parts = [("past action", rules.past_actions, actions)]
    parts += [("past observation", rules.past_observations, list(spec.observation.fields))]
    return tuple(
        replace(field, path=(name, age, *field.path))
        for name, count, fields in parts
        for age in range(count)
        for field in fields
    )
