"""Income tax: who sets the brackets' rates, what is collected, and how it is handed back."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from warpenv import Constant, Parameter, State
from warpenv.envs.economy import saez
from warpenv.envs.economy.workers import Workers

Rate = Annotated[float, Field(ge=0, le=1)]

# Those of a single filer, with one coin for $1,000.
US_FEDERAL_CUTOFFS = 0.0, 9.7, 39.475, 84.2, 160.725, 204.1, 510.3
US_FEDERAL_RATES = 0.1, 0.12, 0.22, 0.24, 0.32, 0.35, 0.37
KEEP_RATE = 0  # the planner's choice; choice k + 1 is the k-th of `rate_choices`
PLANNER_ANNEALING = -100, 0.001  # the benchmark's: a limit of 10% at first, and none after 900 episodes
NO_ANNEALING = -1, 1  # over before the first episode


class Taxes(Workers):
    """Rates are set in the first step of each `period`, and incomes are taxed in its last."""

    tax_model: Literal["planner", "free-market", "us-federal", "saez", "fixed"] = "planner"
    period: PositiveInt = 100
    bracket_cutoffs: Annotated[tuple[float, ...], Field(min_length=2, max_length=32)] = US_FEDERAL_CUTOFFS
    fixed_bracket_rates: tuple[Rate, ...] | None = None
    rate_min: Rate = 0.0
    rate_max: Rate = 1.0
    rate_disc: Annotated[float, Field(ge=0.005, le=1)] = 0.05
    tax_annealing_schedule: tuple[float, float] | Literal["auto"] | None = "auto"
    saez_fixed_elas: NonNegativeFloat | None = None

    @cached_property
    def rate_choices(self) -> np.ndarray:
        """The rates that the planner picks from."""
        steps = int((self.rate_max - self.rate_min) / self.rate_disc + 1e-9)
        return np.minimum(self.rate_min + np.arange(steps + 1) * self.rate_disc, self.rate_max)

    @property
    def top_rate(self) -> float:
        """The highest rate that there can be, once any annealing is over."""
        return self.rate_choices[-1] if self.tax_model == "planner" else self.rate_max

    @cached_property
    def first_rates(self) -> np.ndarray:
        """(brackets,) rates as an episode starts, before any limit. A fixed schedule keeps them."""
        schedules = {
            "planner": self.rate_min,
            "us-federal": US_FEDERAL_RATES,
            "fixed": self.fixed_bracket_rates,
        }
        return np.full(len(self.bracket_cutoffs), schedules.get(self.tax_model, 0), float)

    @model_validator(mode="after")
    def _check_taxes(self) -> Self:
        cutoffs, brackets = self.bracket_cutoffs, len(self.bracket_cutoffs)
        if cutoffs[0] != 0 or (np.diff(cutoffs) <= 0).any():
            raise ValueError(f"bracket_cutoffs must rise from 0, got {cutoffs}")
        if self.rate_min > self.rate_max:
            raise ValueError(f"rate_min, {self.rate_min}, is above rate_max, {self.rate_max}")
        if self.tax_model == "us-federal" and brackets != len(US_FEDERAL_RATES):
            raise ValueError(
                f"the tax model us-federal has seven brackets, and bracket_cutoffs has {brackets}"
            )
        if self.tax_model == "fixed" and len(self.fixed_bracket_rates or ()) != brackets:
            raise ValueError(
                f"the tax model fixed needs {brackets} fixed_bracket_rates, one for each bracket"
            )
        if self.tax_model != "fixed" and self.fixed_bracket_rates is not None:
            raise ValueError(f"fixed_bracket_rates need tax_model='fixed', and it is {self.tax_model!r}")
        if self.tax_model != "saez" and self.saez_fixed_elas is not None:
            raise ValueError(f"saez_fixed_elas needs tax_model='saez', and it is {self.tax_model!r}")
        return self

    def _annealing(self) -> tuple[float, float]:
        """The finished episodes until which the limit on rates is 0, and its rise with each further one."""
        if self.tax_annealing_schedule == "auto":
            return PLANNER_ANNEALING if self.tax_model == "planner" else NO_ANNEALING
        return self.tax_annealing_schedule or NO_ANNEALING

    def _tax_fields(self) -> dict:
        brackets = len(self.bracket_cutoffs)
        constants: dict[str, ArrayLike] = {
            "cutoffs": self.bracket_cutoffs,
            "bracket_sizes": np.diff(self.bracket_cutoffs, append=np.finfo(float).max),
            "starting_rates": self.first_rates,
            "offered_rates": self.rate_choices,
            "highest_rate": self.top_rate,
            "annealing": self._annealing(),
        }
        fields = {
            **{name: Constant(np.float64, value=value) for name, value in constants.items()},
            "finished_episodes": Parameter(int),
            "rate_limit": State(np.float64),
            "rates": State(np.float64, brackets),
            "taxed_wealth": State(np.float64, "workers"),  # as the last period left it
            "last_income": State(float, "workers"),
            "last_marginal_rate": State(float, "workers"),
            "tax_paid": State(float, "workers"),  # in this episode, before anything is handed back
        }
        if self.tax_model == "saez":
            fields |= {
                "sampled_incomes": Parameter(np.float64, saez.SAMPLES),  # a ring of the latest
                "sampled_rates": Parameter(np.float64, saez.SAMPLES),
                "num_sampled": Parameter(int),
                "elasticity": Parameter(np.float64, value=0.5),
                "saez_rates": Parameter(np.float64, brackets),  # the next episode starts with them
            }
        return fields

    def _reset_taxes(self) -> None:
        warm_up, slope = self.annealing
        self.rate_limit = np.clip(slope * (self.finished_episodes - warm_up), 0, 1) * self.highest_rate
        if self.tax_model == "planner":
            self.rates = self.starting_rates
        else:
            schedule = self.saez_rates if self.tax_model == "saez" else self.starting_rates
            self.rates = np.minimum(schedule, self.rate_limit)
        self.taxed_wealth = self.wealth
        self.last_income[:] = self.last_marginal_rate[:] = self.tax_paid[:] = 0

    def _tax(self) -> None:
        if (self.t - 1) % self.period == 0:
            if self.tax_model == "planner":
                choices = self.planner[0].action
                self.rates = np.where(choices == KEEP_RATE, self.rates, self.offered_rates[choices - 1])
            elif self.tax_model == "saez":
                self._set_saez_rates()
        if self.t % self.period == 0:
            self._collect()

    def _set_saez_rates(self) -> None:
        if self.num_sampled < saez.SAMPLES:  # random rates show how incomes respond
            wanted = self.rate_min + self._rate_draws() * (self.rate_limit - self.rate_min)
        else:
            self.elasticity = saez.next_elasticity(self.elasticity, self.sampled_incomes, self.sampled_rates)
            elasticity = self.elasticity if self.saez_fixed_elas is None else self.saez_fixed_elas
            wanted = saez.optimal_rates(self.sampled_incomes, elasticity, self.cutoffs)
        self.rates = self.saez_rates = np.minimum(np.maximum(wanted, self.rate_min), self.rate_limit)

    def _rate_draws(self) -> np.ndarray:
        return self.random.uniform(size=len(self.bracket_cutoffs))

    def _marginal_rate(self, income: float) -> float:
        """That of the bracket which the income is in. A loss has none."""
        return self.rates[(income >= self.cutoffs).sum() - 1] if income >= 0 else 0

    def _collect(self) -> None:
        incomes = self.wealth - self.taxed_wealth
        in_brackets = np.clip(incomes[:, None] - self.cutoffs, 0, self.bracket_sizes)
        taxes = np.minimum((in_brackets * self.rates).sum(axis=1), self.coin)  # escrow is out of reach
        self.coin = self.coin - taxes + taxes.sum() / self.num_workers
        self.tax_paid += taxes
        self.taxed_wealth, self.last_income = self.wealth, incomes
        for worker in range(self.num_workers):
            self.last_marginal_rate[worker] = rate = self._marginal_rate(incomes[worker])
            if self.tax_model == "saez":
                slot = self.num_sampled % saez.SAMPLES
                self.sampled_incomes[slot], self.sampled_rates[slot] = incomes[worker], rate
                self.num_sampled += 1

    def _mask_rates(self) -> None:
        may_choose = self.tax_model == "planner" and self.t % self.period == 0
        for bracket in range(len(self.bracket_cutoffs)):
            self.planner[0].mask[bracket][1:] = may_choose & (self.offered_rates <= self.rate_limit)
