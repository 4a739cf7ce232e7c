"""Checking an exported graph against the torch policy, on observations from the run."""

from typing import Any

import numpy as np
import torch

from bdq.errors import InputError, ModelError
from bdq.serve.model import ACTION_TOLERANCE, Model
from bdq.train.checkpoint.snapshot import Snapshot

# Two float32 runs of one network differ by about 1e-6 of its largest output.
NEAR_TIE = 2e-5
SELF_TEST_CASES = 4
SAFE_FOR_SELF_TEST = 10 * NEAR_TIE  # it has to hold on processors that we have not seen


def check_parity(snapshot: Snapshot, model: Model) -> None:
    """Raise unless the file gives the policy's actions, near-ties apart, at any batch size."""
    actions, margins = _expected(snapshot)
    low, high = snapshot.spec.action_bounds
    tolerance = (
        0 if snapshot.spec.bins and not snapshot.spec.state else ACTION_TOLERANCE * (high - low)
    )
    # A batch as long as an action is where a broadcast over the wrong axis would hide.
    for size in {1, 33, snapshot.spec.action.size, len(actions)}:
        rows: np.ndarray = np.arange(size) % len(actions)
        try:
            given = model.infer(*snapshot.samples(rows))[0][0]
        except InputError as error:
            raise ModelError(f"the exported graph refuses what the run saw: {error}") from None
        errors: np.ndarray = np.abs(given - actions[rows])
        wrong = (errors > tolerance) & (margins[rows] > NEAR_TIE)
        if wrong.any():
            raise ModelError(
                f"the exported graph disagrees with the policy on {wrong.any(1).sum()} of "
                f"{size} observations"
            )


def self_test_cases(snapshot: Snapshot) -> list[dict[str, Any]]:
    """The observations whose actions are clearest. A branch near a tie is left as null."""
    actions, margins = _expected(snapshot)
    count = 1 if snapshot.spec.observation.is_image else SELF_TEST_CASES
    return [
        {
            "observation": snapshot.observations[row].ravel().tolist(),
            "mask": None if snapshot.masks is None else snapshot.masks[row].tolist(),
            **({} if snapshot.states is None else {"state": snapshot.states[row].tolist()}),
            "action": [
                float(value) if margin > SAFE_FOR_SELF_TEST else None
                for value, margin in zip(actions[row], margins[row], strict=True)
            ],
        }
        for row in np.argsort(-margins.min(1))[:count]
    ]


def _expected(snapshot: Snapshot) -> tuple[np.ndarray, np.ndarray]:
    """The policy's actions, and each one's lead as a share of the network's typical output."""
    policy = snapshot.policy
    try:
        actions = snapshot.actor().outputs(*snapshot.samples())[0]
    except InputError as error:
        raise ModelError(f"the policy fails on what the run saw: {error}") from None
    inputs = snapshot.observations
    if rules := snapshot.spec.state_rules:
        inputs = np.hstack([inputs, rules.memory(inputs, snapshot.states)])
    observations, mask = policy.tensors(inputs, snapshot.masks)
    with torch.no_grad():
        outputs = policy.network(policy.features(observations))
        margins = policy.network.margins(outputs, policy.mask_for(observations, mask))
    sizes = outputs.abs().flatten(1).amax(1, keepdim=True)
    sizes = sizes.maximum(sizes.median()).clamp(min=torch.finfo().tiny)
    return actions, np.broadcast_to((margins / sizes).numpy(), actions.shape)
