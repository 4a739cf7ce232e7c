"""Starting from a policy whose weights cannot be copied, by imitating its actions."""

import numpy as np
import torch
from torch import Tensor

from bdq.errors import ConfigError
from bdq.train.networks.base import QFunction
from bdq.train.networks.imitation import bins_of_network
from bdq.train.networks.policy import Policy

from .returns import imitation_loss
from .supervised import minimise

# Q-values are read as logits at this temperature, so that advantages start at their usual size.
Q_TEMPERATURE = 0.1


def distil(
    student: Policy,
    teacher: Policy,
    observations: np.ndarray,
    masks: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Teach `student` the teacher's choices on stored rows (see inputs.py) and their masks."""
    network, bins = student.network, bins_of_network(student.network)
    if bins is None:
        raise ConfigError("to go on from a policy that was learned from a log, use the algo bdq")
    student.features.load_state_dict(teacher.features.state_dict())
    teacher.to(student.device)
    temperature = Q_TEMPERATURE if isinstance(network, QFunction) else 1.0

    def loss_on(rows: np.ndarray) -> Tensor:
        inputs, mask = student.tensors(observations[rows], masks[rows] if masks.size else None)
        with torch.no_grad():
            targets = bins.two_hot(teacher.choose(inputs, mask)[0])
        outputs = network(student.features(student.public(inputs))) / temperature
        logits = bins.allowed_only(outputs, student.mask_for(inputs, mask))
        return imitation_loss(logits, targets).mean()

    minimise(network, loss_on, len(observations), rng)
