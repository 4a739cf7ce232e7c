"""A spec as the typed fields of a SpecReply, for clients that do not read its JSON."""

import json
import math

from bdq.protos.policy_pb2 import Branch, ObservationField, SpecReply
from bdq.spec import Spec


def describe(spec: Spec) -> SpecReply:
    return SpecReply(
        contract=spec.contract,
        observation_size=spec.observation.size,
        observation_fields=_observation_fields(spec),
        observation_names=spec.observation_names,
        branches=_branches(spec),
        mask_size=spec.mask_size,
        state_size=spec.state_size,
        control_period=spec.control_period,
        spec_json=json.dumps(spec.to_dict()),
    )


def _observation_fields(spec: Spec) -> list[ObservationField]:
    layout, fields = spec.observation, []
    for name, field, span in zip(layout.field_names, layout.fields, layout.slices, strict=True):
        low, high = field.low, field.high
        if bounds := spec.observation_bounds:
            low = tuple(-math.inf if x is None else x for x in bounds[0][span])
            high = tuple(math.inf if x is None else x for x in bounds[1][span])
        kind, shape = field.kind.upper(), field.shape
        fields.append(
            ObservationField(
                name=name, kind=kind, shape=shape, offset=span.start, low=low, high=high
            )
        )
    return fields


def _branches(spec: Spec) -> list[Branch]:
    low, high = spec.action_bounds
    limits = spec.state.max_change if spec.state else ()
    return [
        Branch(
            name=name,
            low=low[index],
            high=high[index],
            bins=spec.bins[index] if spec.bins else (),
            max_change=limits[index] if limits else None,
        )
        for index, name in enumerate(spec.branch_names)
    ]
