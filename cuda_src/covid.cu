// COVID-19 and the economy (Trott et al., arXiv 2108.02904). One step is one day; docs/envs/covid.md has the rules.
// In each phase the loads come before the first store, so that a GPU has them all in flight at once.
#include "covid_history.cuh"
#include "covid_published.cuh"

constexpr float DAYS_PER_YEAR = 365, LN_2 = 0.69314718f;
constexpr int NATION = decltype(Env::states)::size;  // the planner's id, and its place in arrays over everyone

// ---- The epidemic: people are susceptible (S), infected (I) or recovered (R). R includes the vaccinated and the dead.

// How many days' worth of vaccine doses arrive today.
__device__ int days_of_doses(const Env& env) {
  const bool delivery = env.t >= env.first_vaccine_day && env.t % env.delivery_interval == 0;
  return delivery ? env.delivery_interval : 0;
}

__device__ int days_to_next_delivery(const Env& env) {
  const int tomorrow = env.t + 1, interval = env.delivery_interval;
  const int earliest = max(tomorrow, env.first_vaccine_day);
  const int next_delivery = (earliest + interval - 1) / interval * interval;
  return next_delivery - tomorrow;
}

__device__ float able_to_work(const Env& env, int i, float infected, float deaths) {
  return env.pop_between_age_18_65 * (env.population[i] - env.infection_too_sick_to_work_rate * infected - deaths);
}

__device__ void spread_epidemic(Env& env, Team& team) {
  const int days_delivered = days_of_doses(env);
  const float slope_multiplier = env.slope_multiplier, intercept_multiplier = env.intercept_multiplier;
  const float recovery_rate = clamp(env.recovery_rate, 0, 1);
  // In five states the published beta is negative at level 10, and the authors' kernels send the infected back to S.
  const float most_backflow = is_published_run(env, team) ? 1 - recovery_rate : 0;  // a share of the infected
  const auto lagged_level = levels_on(env, env.t - delay);

  team.each(env.states.size, [&](int i) {
    float susceptible = env.susceptible[i], infected = env.infected[i];
    float recovered = env.recovered[i], vaccinated = env.vaccinated[i];

    // No flow takes more people than its source holds, so that S + I + R stays the population.
    const float doses = floor(days_delivered * (env.millions[i] * env.daily_vaccines_per_million_people));
    const float vaccinations = min(doses, susceptible);
    const float at_risk = susceptible - vaccinations;
    const float beta = intercept_multiplier * env.beta_intercept[i] + slope_multiplier * env.beta_slope[i] * lagged_level[i];
    const float transmitted = beta * __fdividef(at_risk, env.population[i]) * infected;
    const float infections = min(max(-most_backflow * infected, transmitted), at_risk);
    const float recoveries = recovery_rate * infected;

    susceptible = at_risk - infections;
    infected = infected + infections - recoveries;
    recovered += recoveries + vaccinations;
    vaccinated += vaccinations;
    const float deaths = env.mortality * (recovered - vaccinated);

    env.susceptible[i] = susceptible;
    env.infected[i] = infected;
    env.recovered[i] = recovered;
    env.vaccinated[i] = vaccinated;
    env.deaths[i] = deaths;
    env.new_deaths[i] = env.mortality * recoveries;
    env.able[i] = able_to_work(env, i, infected, deaths);
  });
}

// ---- The economy: a change of level moves unemployment for `window` days, and those in work produce the output.

__device__ float softplus(float x) { return max(x, 0.f) + __logf(1 + __expf(-fabsf(x))); }

// Dollars a day: the open and healthy country earns its GDP.
__device__ float output_per_worker(const Env& env) {
  return env.daily_gdp / (env.pop_between_age_18_65 * env.total_population - env.total_idle);
}

// Dollars a day in a state that is open and healthy, where unemployment is softplus(0) + bias percent.
__device__ float max_productivity(const Env& env, int i, float per_worker) {
  return (env.pop_between_age_18_65 - (LN_2 + env.unemployment_bias[i]) * 0.01f) * env.population[i] * per_worker;
}

// Dollars a day for each person.
__device__ float daily_subsidy(const Env& env, int subsidy_level) {
  return env.max_annual_subsidy_per_person * (1 / DAYS_PER_YEAR / num_subsidy_levels) * subsidy_level;
}

// Each state keeps its level (action 0) or chooses one, and its job market responds to the changes so far.
__device__ void set_levels(Env& env, Team& team) {
  const int t = env.t;
  const float unemployment_multiplier = env.unemployment_multiplier;
  const auto today = levels_on(env, t);
  const auto window_ago = levels_long_ago(env, t - window), day_before_that = levels_long_ago(env, t - window - 1);

  team.each(env.states, [&](auto state) {
    const int i = state.index, old_level = env.level[i], free_from = env.free_from[i];
    const int level = state.action ? state.action : old_level;
    const float change = level - old_level;
    const float expired_change = window_ago[i] - day_before_that[i];
    // Each filter is a decaying sum of the changes of level, less the change that has just left the window.
    float filters[num_filters], response = 0;
    for (int j = 0; j < num_filters; ++j) {
      filters[j] = env.decay[j] * env.filters[j][i] + change - env.decay_over_window[j] * expired_change;
      response += env.filter_weights[j][i] * filters[j];
    }
    today.set(i, level);
    for (int j = 0; j < num_filters; ++j) env.filters[j][i] = filters[j];
    env.response[i] = unemployment_multiplier * response;
    env.level[i] = level;
    env.free_from[i] = state.action ? t + env.action_cooldown_period : free_from;
  });
}

__device__ void produce(Env& env, Team& team, float subsidy) {
  const float per_worker = output_per_worker(env);
  // A phase of its own lets a CPU overlap its rounds, which one long chain of exponentials would not.
  team.each(env.response.size, [&](int i) { env.response[i] = softplus(env.response[i]); });
  team.each(env.states.size, [&](int i) {
    const float population = env.population[i];
    const float unemployment_percent = env.response[i] + env.unemployment_bias[i];
    const float unemployed = min(unemployment_percent * population * 0.01f, population);
    const float workers = max(0.f, env.able[i] - unemployed);
    const float productivity = workers * per_worker + subsidy * population;
    env.unemployed[i] = unemployed;
    env.productivity[i] = productivity;
    env.earned[i] = productivity;
    env.most_earned[i] = max_productivity(env, i, per_worker);
  });
}

// The nation has the states' deaths and earnings, and repays the subsidies with interest.
__device__ void add_up_nation(Env& env, Team& team, int subsidy_level) {
  const float new_deaths = team.sum(env.states.size, [&](int i) { return env.new_deaths[i]; });
  const float earned = team.sum(env.states.size, [&](int i) { return env.earned[i]; });
  team.once([&] {
    const float paid = daily_subsidy(env, subsidy_level) * env.total_population;
    env.new_deaths[NATION] = new_deaths;
    env.earned[NATION] = earned - (1 + env.risk_free_interest_rate) * paid;
    env.most_earned[NATION] = env.daily_gdp;
    env.subsidy_level = subsidy_level;
    env.metrics.deaths += new_deaths;
    env.metrics.subsidy += paid;
  });
}

// ---- Rewards: a region is a state or the nation.

// Health and economy, each placed in its calibrated range, then weighed. `gain` is the utility of a share of full output.
template <class Gain> __device__ float welfare(const Env& env, int region, Gain gain) {
  auto place_in = [&](auto range, float index) {
    const float lowest = range[0][region], highest = range[1][region];
    return __fdividef(index - lowest, highest - lowest);
  };
  const float per_full_output = __fdividef(1, env.most_earned[region]);
  const float health = -env.new_deaths[region] * (env.value_of_life / DAYS_PER_YEAR) * per_full_output;
  const float output_share = clamp(env.earned[region] * per_full_output, 0.1f, 3.f);
  const float economy = (1 + gain(output_share)) * (1 / DAYS_PER_YEAR);

  const float states_priority = env.health_priority_scaling_agents, nation_priority = env.health_priority_scaling_planner;
  const float priority = region == NATION ? nation_priority : states_priority;
  const float alpha = env.health_weight[region];
  const float health_weight = __fdividef(priority * alpha, max(1 - alpha + priority * alpha, 1e-30f));
  return health_weight * place_in(env.health_range, health) + (1 - health_weight) * place_in(env.economy_range, economy);
}

__device__ void give_rewards(Env& env, Team& team) {
  auto weigh_regions = [&](auto gain) {
    team.each(env.everyone.size, [&](int region) { env.welfare[region] = welfare(env, region, gain); });
  };
  // The gain from a share y of full output is (y^k − 1) / k. It tends to ln y as k does to 0, and a tiny k gives just that.
  const float k = env.economic_reward_crra_eta == 1 ? 1e-12f : 1 - env.economic_reward_crra_eta;
  if (k == -1) weigh_regions([](float y) { return 1 - __fdividef(1, y); });  // the default needs no logarithm
  else weigh_regions([k](float y) { return expm1f(k * __logf(y)) * (1 / k); });
  team.each(env.everyone, [&](auto agent) { agent.reward = env.welfare[agent.id]; });
}

// ---- An episode.

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    auto draw = [&](float& multiplier, auto range) {
      const float drawn = rng.uniform(range[0], range[1]);
      if (range[0] <= range[1]) multiplier = drawn;  // an empty range keeps the multiplier
    };
    draw(env.slope_multiplier, env.multiplier_ranges[0]);
    draw(env.intercept_multiplier, env.multiplier_ranges[1]);
    draw(env.unemployment_multiplier, env.multiplier_ranges[2]);
    env.subsidy_level = 0;
  });
  start_history(env, team);
  const float per_worker = output_per_worker(env);
  const auto first_level = levels_on(env, 0);
  team.each(env.states.size, [&](int i) {
    env.susceptible[i] = env.start_susceptible[i];
    env.infected[i] = env.start_infected[i];
    env.recovered[i] = env.start_recovered[i];
    env.vaccinated[i] = env.start_vaccinated[i];
    env.unemployed[i] = env.start_unemployed[i];
    env.deaths[i] = env.mortality * (env.recovered[i] - env.vaccinated[i]);
    const float workers = max(0.f, able_to_work(env, i, env.infected[i], env.deaths[i]) - env.unemployed[i]);
    env.productivity[i] = workers * per_worker;
    env.level[i] = first_level[i];
    env.free_from[i] = 0;
    for (int j = 0; j < num_filters; ++j) env.filters[j][i] = env.start_filters[j][i];
  });
}

__device__ bool step(Env& env, Team& team) {
  env.require(REMEMBERS_WINDOW || env.t <= window, "an episode longer than the unemployment window needs a simulator made with that episode_length");
  const bool planner_chooses = (env.t - 1) % env.subsidy_interval == 0;
  const int subsidy_level = planner_chooses ? env.planner[0].action : env.subsidy_level;

  spread_epidemic(env, team);
  set_levels(env, team);
  produce(env, team, daily_subsidy(env, subsidy_level));
  add_up_nation(env, team, subsidy_level);
  give_rewards(env, team);
  return env.t >= env.episode_length;
}

__device__ void observe(Env& env, Team& team) {
  const int t = env.t, days_since_subsidy = t % env.subsidy_interval;
  const float days_to_subsidy = __fdividef(env.subsidy_interval - days_since_subsidy, env.subsidy_interval);
  const float subsidy_level = env.subsidy_level / float(num_subsidy_levels);
  const float days_to_vaccines = min(1.f, __fdividef(days_to_next_delivery(env), env.episode_length));
  const float time = t / float(env.episode_length);
  const float per_worker = output_per_worker(env);
  const auto acting_tomorrow = levels_on(env, t + 1 - delay);
  const auto planner = env.planner[0];

  auto write_national = [&](auto obs) {
    obs.days_to_subsidy = days_to_subsidy;
    obs.subsidy_level = subsidy_level;
    obs.days_to_vaccines = days_to_vaccines;
    obs.time = time;
  };
  team.each(env.states, [&](auto state) {
    const int i = state.index, free_from = env.free_from[i];
    const float per_head = __fdividef(1, env.population[i]);
    const float susceptible = env.susceptible[i] * per_head, infected = env.infected[i] * per_head;
    const float recovered = env.recovered[i] * per_head, deaths = env.deaths[i] * per_head;
    const float vaccinated = env.vaccinated[i] * per_head, unemployed = env.unemployed[i] * per_head;
    const float productivity = __fdividef(env.productivity[i], max_productivity(env, i, per_worker));
    const float lagged_level = acting_tomorrow[i] * (1.f / num_levels), level = env.level[i] * (1.f / num_levels);
    auto write_local = [&](auto obs) {
      obs.susceptible = susceptible;
      obs.infected = infected;
      obs.recovered = recovered;
      obs.deaths = deaths;
      obs.vaccinated = vaccinated;
      obs.unemployed = unemployed;
      obs.productivity = productivity;
      obs.lagged_level = lagged_level;
      obs.level = level;
    };
    write_local(state.obs);
    write_national(state.obs);
    write_local(planner.obs.states[i]);
    if (t + 1 < free_from) state.mask.allow_only(0);
  });
  team.once([&] {
    write_national(planner.obs);
    if (days_since_subsidy != 0) planner.mask.allow_only(0);
  });
}
