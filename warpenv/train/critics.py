"""The critics of continuous actions."""

import torch
from torch import Tensor, nn

from warpenv.train.layers import Dense
from warpenv.train.networks import Inputs, ModelSpec, Trunk, hidden_layers


class TwinCritics(nn.Module):
    """Two estimates of Q(s, a), which share only the encoders and any memory.

    The `action_size` values of `Inputs.action` enter after the memory, so one pass over a history serves
    any action. Without memory they enter at the first hidden layer.
    """

    def __init__(self, spec: ModelSpec, action_size: int) -> None:
        super().__init__()
        config = spec.config
        before_action = config.hidden if config.memory != "none" else ()
        trunk_spec = spec._replace(config=config.model_copy(update={"hidden": before_action}))
        self.trunk = Trunk(trunk_spec, sees_state=True)
        widths = [self.trunk.output_size + action_size, *config.hidden, *config.head_hidden]
        self.twins = nn.ModuleList(
            nn.Sequential(hidden_layers(widths, config), Dense(widths[-1], 1, gain=1.0)) for _ in range(2)
        )

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor | None]:
        """Both Q-values, (rows, 2), and the memory after each row."""
        assert inputs.action is not None
        features, memories = self.trunk.recur(inputs)
        joined = torch.cat([features, inputs.action], -1)
        return torch.cat([twin(joined) for twin in self.twins], -1), memories
