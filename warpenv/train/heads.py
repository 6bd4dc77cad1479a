"""What a model's outputs mean when they are not an actor-critic's: Q-values, or a squashed Gaussian."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from warpenv.train.distributions import _FORBIDDEN, Action, ActionDistribution, MaskedMultiCategorical

LOG_STD_RANGE = (-10.0, 2.0)  # of a squashed Gaussian, before the tanh


class _BranchValues(MaskedMultiCategorical):
    """Q-values in the place of logits, which shares their masking and their layout by runs of branches."""

    def best(self) -> Tensor:
        return self._mean_of_branches([run.amax(0, keepdim=True) for run in self._logits])

    def every(self) -> Tensor:
        return self._as_choices([run.masked_fill(run == _FORBIDDEN, -torch.inf) for run in self._logits])

    def of(self, actions: Tensor) -> Tensor:
        runs = zip(self._logits, self._by_run(actions.long(), "actions"), strict=True)
        return self._mean_of_branches([values.gather(0, choices[None]) for values, choices in runs])

    def epsilon_greedy(self, epsilon: Tensor | float) -> MaskedMultiCategorical:
        policy = copy.copy(self)
        policy._logits = [_epsilon_greedy_logits(run.detach(), epsilon) for run in self._logits]
        return policy

    def _mean_of_branches(self, runs: list[Tensor]) -> Tensor:
        total = self._total(runs)
        return total if len(self.branches) == 1 else total / len(self.branches)


def _epsilon_greedy_logits(values: Tensor, epsilon: Tensor | float) -> Tensor:
    """Both are (choices, branches, rows)."""
    allowed = values != _FORBIDDEN
    uniform = allowed / allowed.sum(0)
    greedy = torch.zeros_like(values).scatter(0, values.max(0, keepdim=True).indices, 1.0)
    return torch.lerp(greedy, uniform, epsilon).log().clamp(min=_FORBIDDEN)


class ActionValues(ActionDistribution):
    """Q-values, and the policy that takes the best allowed choice on each branch.

    `outputs` and `mask` are (rows, choices). The value of a whole action is the mean of its branches' values,
    so each branch can be maximised alone.
    """

    def __init__(self, outputs: Tensor, mask: Tensor | None, branches: Sequence[int]) -> None:
        self.rows, self.gaussian = outputs.shape[0], None
        self._values = _BranchValues(outputs, mask, branches)
        self._epsilon: Tensor | None = None
        self._choices: MaskedMultiCategorical | None = None

    @property
    def choices(self) -> MaskedMultiCategorical:  # type: ignore[override]
        """The policy's distribution over choices. Learning does not need it, so it is made on demand."""
        if self._choices is None:
            self._choices = self._values.epsilon_greedy(0.0 if self._epsilon is None else self._epsilon)
        return self._choices

    def epsilon_greedy(self, epsilon: Tensor) -> Self:
        """The policy that, on each branch, takes any allowed choice with the probability `epsilon`."""
        exploring = copy.copy(self)
        exploring._epsilon, exploring._choices = epsilon, None
        return exploring

    def draw(self, greedy: bool = False) -> Action:
        """The best action of each row, unless this policy is ε-greedy and `greedy` is false."""
        chosen = self._values.mode() if greedy or self._epsilon is None else self._sampled(self.choices)
        return {"discrete": chosen.view(self.rows, -1)}

    def q_values(self) -> Tensor:
        """The value of each choice, (rows, choices), with -inf for a forbidden one."""
        return self._values.every()

    def value_of(self, action: Action) -> Tensor:
        """Q(s, a) for allowed actions: (rows,)."""
        return self._values.of(action["discrete"])

    def best_value(self) -> Tensor:
        """The largest Q(s, a) among the allowed actions: (rows,)."""
        return self._values.best()


class SquashedGaussian(ActionDistribution):
    """The actions tanh(u) of a Gaussian u. As for any policy, ±1 are the ends of each range.

    `outputs` is (rows, 2 × continuous values): the means of u, then what is added to `log_std` in each row.
    """

    gaussian: tuple[Tensor, Tensor]

    def __init__(self, outputs: Tensor, log_std: Tensor) -> None:
        mean, own_log_std = outputs.chunk(2, -1)
        self.rows, self.choices = outputs.shape[0], None
        self.gaussian = mean, (log_std + own_log_std).clamp(*LOG_STD_RANGE)

    def draw(self, greedy: bool = False) -> Action:
        """An action for each row: sampled, or tanh of the mean."""
        return {"continuous": super().draw(greedy)["continuous"].tanh()}

    def rsample(self) -> tuple[Tensor, Tensor]:
        """Actions (rows, values) through which gradients pass, and their log-densities (rows,)."""
        unsquashed = super().draw()["continuous"]
        return unsquashed.tanh(), self._log_density(unsquashed)

    def log_prob(self, action: Action) -> Tensor:
        """The log-density of actions, (rows,). One at the very end of a range counts as just inside it."""
        inside = 1 - torch.finfo(torch.float32).eps
        return self._log_density(action["continuous"].clamp(-inside, inside).atanh())

    def entropy(self) -> Tensor:
        """An estimate of the entropy in nats from one draw, (rows,). It has no closed form."""
        return -self.rsample()[1]

    def _log_density(self, unsquashed: Tensor) -> Tensor:
        # log(1 - tanh(u)²), in a form that stays finite where the tanh rounds to ±1
        log_slope = 2 * (math.log(2) - unsquashed - F.softplus(-2 * unsquashed))
        return super().log_prob({"continuous": unsquashed}) - log_slope.sum(-1)
