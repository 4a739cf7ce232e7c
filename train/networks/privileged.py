"""The part of a state's value that only training can know."""

import torch
from torch import Tensor, nn

from bdq.layout import Layout
from bdq.spec import Spec
from bdq.train.config import Config
from bdq.train.inputs import value_fields

from .deterministic import Critic
from .features import Features


class PrivilegedValue(nn.Module):
    """Q(s, p, a) = Q(s, a) + V(s, p), where p is the privileged observation.

    V is the same for every action, so the argmax does not need it and the policy does not hold it.
    It explains the part of each return that s cannot, which would otherwise be noise to the heads.
    """

    def __init__(self, public_features: int, spec: Spec, config: Config) -> None:
        super().__init__()
        layout = Layout("observation", value_fields(spec))
        self.size, self._public_features = layout.size, public_features
        self.features = Features(layout, config.normalize, config.constants.observation_clip)
        self.width = public_features + self.features.shape[0]
        one_layer = config.model_copy(update={"hidden": config.hidden[:1]})
        self.value = Critic((self.width,), 0, one_layer)

    def joined(self, public_features: Tensor, rows: Tensor) -> Tensor:
        """The policy's features, and after them those of the stored rows' privileged values."""
        return torch.cat([public_features, self.features(rows[:, -self.size :])], 1)

    def public(self, features: Tensor) -> Tensor:
        return features[:, : self._public_features]
