"""The COVID rules in float64, written the slow way: every day is kept, and unemployment is a convolution."""

import numpy as np


def utility(share, eta):
    y = np.clip(share, 0.1, 3)
    return (1 + (np.log(y) if eta == 1 else (y ** (1 - eta) - 1) / (1 - eta))) / 365


def welfare(health, economy, health_range, economy_range, alpha, scaling):
    def placed(x, bounds):
        low, high = np.moveaxis(np.array(bounds), -1, 0)
        return (x - low) / (high - low)

    alpha = np.array(alpha)
    weight = scaling * alpha / (1 - alpha + scaling * alpha)
    return weight * placed(health, health_range) + (1 - weight) * placed(economy, economy_range)


class Reference:
    """One replica of the environment `env`, from its settings and calibration alone."""

    def __init__(self, env, slope=1.0, intercept=1.0, response=1.0):
        self.env, self.fit = env, env.fit
        fit = self.fit
        self.n = np.array(fit.population, float)
        self.slope, self.intercept = (
            slope * np.array(fit.beta_slope),
            intercept * np.array(fit.beta_intercept),
        )
        self.s, self.i, self.r, self.v, self.u = (
            np.array(getattr(fit, name))
            for name in ("susceptible", "infected", "recovered", "vaccinated", "unemployed")
        )
        self.levels = fit.past_levels().astype(float)  # the last row is today's
        lags = np.exp(-np.arange(fit.window)[::-1, None] / np.array(fit.decay_days))
        self.kernel = response * lags @ np.array(fit.filter_weights).T  # (lag, state), oldest first
        open_workers = env.pop_between_age_18_65 * self.n - (np.log(2) + fit.unemployment_bias) * self.n / 100
        self.per_worker = fit.gdp_per_capita * fit.us_population / open_workers.sum() / 365
        self.most = open_workers * self.per_worker
        self.t, self.subsidy_level, self.last_change = 0, 0, np.full(len(self.n), -np.inf)
        self.productivity = self.workers() * self.per_worker

    def deaths(self):
        return self.fit.mortality * (self.r - self.v)

    def workers(self):
        w, sick = self.env.pop_between_age_18_65, self.env.infection_too_sick_to_work_rate * self.i
        return np.maximum(0, w * self.n - w * (sick + self.deaths()) - self.u)

    def delivers(self, t):
        first = (self.env.vaccine_delivery_start_date - self.fit.start_date).days
        return t >= first and t % self.env.delivery_interval == 0

    def step(self, actions, planner_action):
        env, fit, before = self.env, self.fit, self.deaths()
        self.t += 1
        self.levels = np.vstack([self.levels, np.where(actions > 0, actions, self.levels[-1])])
        self.last_change = np.where(actions > 0, self.t, self.last_change)
        if (self.t - 1) % env.subsidy_interval == 0:
            self.subsidy_level = planner_action
        subsidy = (
            self.subsidy_level / env.num_subsidy_levels * self.n * env.max_annual_subsidy_per_person / 365
        )
        doses = self.delivers(self.t) * np.floor(
            env.delivery_interval * (self.n / 1e6 * env.daily_vaccines_per_million_people)
        )

        beta = self.intercept + self.slope * self.levels[-1 - fit.delay]
        vaccinations, recoveries = np.minimum(doses, self.s), fit.recovery_rate * self.i
        infections = beta * self.s / self.n * self.i * (1 - np.minimum(1, doses / (self.s + 1e-300)))
        infections = np.clip(infections, 0, self.s - vaccinations)
        self.s = self.s - infections - vaccinations
        self.i = self.i + infections - recoveries
        self.r = self.r + recoveries + vaccinations
        self.v = self.v + vaccinations
        x = (self.kernel * np.diff(self.levels[-fit.window - 1 :], axis=0)).sum(0)
        self.u = np.minimum(np.logaddexp(0, x) + fit.unemployment_bias, 100) * self.n / 100
        self.productivity = self.workers() * self.per_worker + subsidy

        lost, eta = -(self.deaths() - before) * fit.value_of_life / 365, env.economic_reward_crra_eta
        states = welfare(
            lost / self.most, utility(self.productivity / self.most, eta),
            fit.health_range, fit.economy_range, fit.health_weight, env.health_priority_scaling_agents,
        )  # fmt: skip
        net = self.productivity.sum() - (1 + env.risk_free_interest_rate) * subsidy.sum()
        planner = welfare(
            lost.sum() / self.most.sum(), utility(net / self.most.sum(), eta),
            fit.planner_health_range, fit.planner_economy_range, fit.planner_health_weight,
            env.health_priority_scaling_planner,
        )  # fmt: skip
        return states, planner

    def observe(self):
        env, t = self.env, self.t
        people = [x / self.n for x in (self.s, self.i, self.r, self.deaths(), self.v, self.u)]
        local = np.stack(
            [*people, self.productivity / self.most, self.levels[-self.fit.delay] / 10, self.levels[-1] / 10],
            1,
        )
        wait = next(
            (days for days in range(env.episode_length) if self.delivers(t + 1 + days)), env.episode_length
        )
        national = [
            (env.subsidy_interval - t % env.subsidy_interval) / env.subsidy_interval,
            self.subsidy_level / env.num_subsidy_levels,
            wait / env.episode_length,
            t / env.episode_length,
        ]
        return np.hstack([local, np.tile(national, (len(local), 1))]), np.append(local, national)

    def may_act(self):
        return (
            self.t + 1 >= self.last_change + self.env.action_cooldown_period,
            self.t % self.env.subsidy_interval == 0,
        )
