"""Mixers: from the Q-values of a team's agents to the team's own, rising with each of them."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from warpenv.schema import Observation
from warpenv.train.central import encoder_before_dense
from warpenv.train.layers import Dense

HYPERNETWORK_WIDTH = 64


class VDN(nn.Module):
    """Value decomposition (Sunehag et al., 2018): the team's Q-value is the sum of its agents'."""

    def forward(self, values: Tensor, state: Any) -> Tensor:
        """From (replicas, agents) to (replicas,)."""
        return values.sum(-1)


class QMIX(nn.Module):
    """The monotonic mixing network of Rashid et al. (2018), with one hidden layer of `width`.

    Hypernetworks compute its weights and biases from the state. The weights are never negative, so the
    agents' own best actions are also the team's.
    """

    def __init__(self, state: Observation, agents: int, width: int) -> None:
        super().__init__()
        self.encoder, features = encoder_before_dense(state)

        def hypernetwork(outputs: int, gain: float) -> nn.Module:
            hidden = Dense(features, HYPERNETWORK_WIDTH, gain=1.0)
            norm = nn.LayerNorm(HYPERNETWORK_WIDTH)
            return nn.Sequential(hidden, norm, nn.ReLU(), Dense(HYPERNETWORK_WIDTH, outputs, gain))

        self.first_weights = hypernetwork(agents * width, gain=1.0)
        self.first_biases = Dense(features, width, gain=0.01)
        self.second_weights = hypernetwork(width, gain=width**-0.5)
        self.second_bias = hypernetwork(1, gain=0.01)

    def forward(self, values: Tensor, state: Any) -> Tensor:
        """From (replicas, agents) values and the (replicas, *shape) state to (replicas,)."""
        features = self.encoder(state)
        first_weights = self.first_weights(features).abs().unflatten(1, (values.shape[1], -1))
        hidden = F.elu((values[..., None] * first_weights).sum(1) + self.first_biases(features))
        return (hidden * self.second_weights(features).abs()).sum(1) + self.second_bias(features).squeeze(1)
