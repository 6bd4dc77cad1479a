"""Distributions over actions: branches with some choices forbidden, and Gaussians beside them."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from warpenv.schema import Actions
from warpenv.train.draws import TORCH_DRAWS

# "discrete" (..., branches) and "continuous" (..., values), whichever of the two the group has
Action = dict[str, Tensor]

# Far enough below any logit to get probability 0 exactly, yet finite, so that 0 · log 0 is 0.
_FORBIDDEN = -1e30


class MaskedMultiCategorical:
    """An independent choice on each branch, among those that the mask allows.

    `logits` and `mask` (true = allowed, None = everything) are (..., sum of branches). Actions are laid out
    as the simulator takes them: (...) for one branch, (..., branches) for several. Sums are taken in float32
    at least. Nothing waits for the device, so every method can be captured in a CUDA graph.

    Logits, a mask or actions whose shape does not fit the branches are a ValueError.
    """

    def __init__(self, logits: Tensor, mask: Tensor | None, branches: Sequence[int]) -> None:
        self.branches = tuple(branches)
        if min(self.branches, default=0) < 1 or logits.shape[-1:] != (sum(self.branches),):
            raise ValueError(f"logits of shape {tuple(logits.shape)} do not fit the branches {self.branches}")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if mask is not None:
            if mask.dtype != torch.bool or mask.shape[-1:] != logits.shape[-1:]:
                raise ValueError(
                    f"the mask must be bool with {logits.shape[-1]} choices on its last axis, "
                    f"got {mask.dtype} of shape {tuple(mask.shape)}"
                )
            logits = torch.where(mask, logits, _FORBIDDEN)
        self.batch_shape = logits.shape[:-1]
        self.action_shape = (
            self.batch_shape if len(self.branches) == 1 else (*self.batch_shape, len(self.branches))
        )

        # Neighbouring branches of one size are handled together as a run, (choices, branches, rows).
        # With choices first, reductions run across rows: many times faster when there are few choices.
        runs = [(len(list(same)), size) for size, same in groupby(self.branches)]
        self._run_lengths = [length for length, _ in runs]
        pieces = _split(logits.reshape(-1, logits.shape[-1]).T, [length * size for length, size in runs])
        self._logits = [
            piece.unflatten(0, run).transpose(0, 1).contiguous()
            for piece, run in zip(pieces, runs, strict=True)
        ]
        self._normalised: list[Tensor] | None = None

    @property
    def _log_probs(self) -> list[Tensor]:
        if self._normalised is None:  # not a cached_property, at which torch.compile would end its graph
            self._normalised = [run.log_softmax(0) for run in self._logits]
        return self._normalised

    def sample(self, generator: torch.Generator | None = None, uniform: Tensor | None = None) -> Tensor:
        """Draw int64 actions. `uniform`, shaped like them and within [0, 1], replaces the random numbers."""
        if uniform is None and generator is None and torch.compiler.is_compiling():
            # The Gumbel-max trick has no running sum, so it compiles into one kernel.
            return self._as_actions([(run - _gumbel_negated(run)).argmax(0) for run in self._logits])
        if uniform is None and self._logits[0].is_cpu:
            return self._as_actions([_sampled_on_cpu(run.detach(), generator) for run in self._logits])
        if uniform is None:
            uniform = torch.rand(self.action_shape, generator=generator, device=self._logits[0].device)
        choices = []
        for logits, fraction in zip(self._logits, self._by_run(uniform, "uniform"), strict=True):
            probs = logits.detach().softmax(0)
            # Zero at impossible choices and positive thresholds up to its maximum: however the running sum
            # is rounded, some choice reaches the threshold, and only a possible one can.
            reach = probs.cumsum(0).mul_(probs.sign())
            threshold = (fraction * reach.amax(0)).clamp(min=torch.finfo(torch.float32).tiny)
            choices.append((reach >= threshold).max(0).indices)
        return self._as_actions(choices)

    def mode(self) -> Tensor:
        """The likeliest allowed actions."""
        return self._as_actions([run.max(0).indices for run in self._logits])

    def probabilities(self) -> Tensor:
        """Each choice's probability within its branch, laid out as the logits. A forbidden one has 0."""
        return self._as_choices([run.softmax(0) for run in self._logits])

    def log_prob(self, actions: Tensor) -> Tensor:
        """The log-probability of whole actions, (...)."""
        runs = zip(self._log_probs, self._by_run(actions.long(), "actions"), strict=True)
        return self._total([log_probs.gather(0, choices[None]) for log_probs, choices in runs])

    def entropy(self) -> Tensor:
        """The entropy of whole actions in nats, (...)."""
        # A second softmax is cheaper than exp, which is slow on a CPU where it underflows.
        runs = zip(self._logits, self._log_probs, strict=True)
        return -self._total([logits.softmax(0) * log_probs for logits, log_probs in runs])

    def _by_run(self, values: Tensor, what: str) -> Sequence[Tensor]:
        if values.shape not in (self.action_shape, (*self.batch_shape, len(self.branches))):
            raise ValueError(f"{what} must have shape {tuple(self.action_shape)}, got {tuple(values.shape)}")
        return _split(values.reshape(-1, len(self.branches)).T, self._run_lengths)

    def _as_actions(self, runs: list[Tensor]) -> Tensor:
        joined = runs[0] if len(runs) == 1 else torch.cat(runs)
        return joined.T.contiguous().view(self.action_shape)

    def _as_choices(self, runs: list[Tensor]) -> Tensor:
        joined = torch.cat([run.transpose(0, 1).flatten(0, 1) for run in runs])
        return joined.T.reshape(*self.batch_shape, -1)

    def _total(self, runs: list[Tensor]) -> Tensor:
        # A sum of one term would still cost a copy.
        return _added([run.view(-1) if run.shape[:2] == (1, 1) else run.sum((0, 1)) for run in runs]).view(
            self.batch_shape
        )


class ActionDistribution:
    """Masked choices on the branches, and independent Gaussians in which ±1 are the ends of each range.

    `outputs` is (rows, choices + continuous values): the logits, then the means. `mask` is (rows, choices) or
    None, and `log_std` is (continuous values,), (rows, continuous values) or None.
    """

    draws = TORCH_DRAWS  # what it samples with; the policy sets it

    def __init__(
        self, outputs: Tensor, mask: Tensor | None, log_std: Tensor | None, actions: Actions
    ) -> None:
        self.rows = outputs.shape[0]  # `len` would fix the number of rows in an exported policy
        self.choices, self.gaussian = None, None
        logits = outputs
        if log_std is not None:
            logits, mean = outputs.split([actions.num_choices, actions.num_continuous], -1)
            self.gaussian = mean, log_std
        if actions.branches:
            self.choices = MaskedMultiCategorical(logits, mask, actions.branches)

    def draw(self, greedy: bool = False) -> Action:
        """An action for each row: sampled, or the likeliest."""
        action = {}
        if self.choices is not None:
            chosen = self.choices.mode() if greedy else self._sampled(self.choices)
            action["discrete"] = chosen.view(self.rows, -1)
        if self.gaussian is not None:
            mean, log_std = self.gaussian
            action["continuous"] = mean if greedy else mean + log_std.exp() * self.draws.normal_like(mean)
        return action

    def _sampled(self, choices: MaskedMultiCategorical) -> Tensor:
        return choices.sample(uniform=self.draws.for_choices(choices.action_shape))

    def log_prob(self, action: Action) -> Tensor:
        """The log-probability, or log-density, of whole actions: (rows,)."""
        terms = [] if self.choices is None else [self.choices.log_prob(action["discrete"])]
        if self.gaussian is not None:
            mean, log_std = self.gaussian
            deviations = (action["continuous"] - mean) / log_std.exp()
            terms.append(-(0.5 * deviations.square() + log_std + 0.5 * math.log(math.tau)).sum(-1))
        return _added(terms)

    def entropy(self) -> Tensor:
        """The entropy of whole actions in nats, (rows,)."""
        terms = [] if self.choices is None else [self.choices.entropy()]
        if self.gaussian is not None:
            _, log_std = self.gaussian
            terms.append((log_std + 0.5 * math.log(math.tau * math.e)).sum(-1).expand(self.rows))
        return _added(terms)


def _added(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])  # starting from 0 would cost one more pass


def _sampled_on_cpu(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    """A CPU adds in order, so its running sum is level at impossible choices, and none is first to pass."""
    reach = logits.softmax(0).cumsum(0)
    threshold = torch.rand(logits.shape[1:], generator=generator, device="cpu") * reach[-1]  # below the total
    return (reach > threshold).max(0).indices


def _gumbel_negated(like: Tensor) -> Tensor:
    # Bounded, so that it never lifts a forbidden choice.
    return (-torch.rand_like(like).clamp(1e-30, 1 - 2**-24).log()).log()


def _split(tensor: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    # Splitting into one piece would still cost a copy in the backward pass.
    return (tensor,) if len(sizes) == 1 else tensor.split(sizes)
