// COVID-19 and the economy (Trott et al., arXiv 2108.02904). One step is one day; docs/envs/covid.md has the rules.
#include "covid_published.cuh"

constexpr float DAYS_PER_YEAR = 365, LN_2 = 0.69314718f;
constexpr int NATION = decltype(Env::states)::size;  // the planner's id, and its place in arrays over everyone

// Levels are kept four days to a word, so that every array of a phase is 32 bits wide and a CPU vectorises it.
// Word w holds days 4w + 1 to 4w + 4. `history` is a ring of the latest words; `past_levels` ends at day 0.
constexpr int PAST_WORDS = decltype(Env::past_levels)::size;
constexpr bool REMEMBERS_WINDOW = 4 * history_words > window + 4;

__device__ int word_of(int day) { return (day - 1) >> 2; }
__device__ int shift_of(int day) { return (day - 1 & 3) * 8; }
__device__ int ring_slot(int word) { return unsigned(word + history_words) % history_words; }

// The states' levels on a day that the ring still holds.
__device__ auto levels_on(const Env& env, int day) {
  return [words = env.history[ring_slot(word_of(day))], shift = shift_of(day)](int i) { return words[i] >> shift & 255; };
}

// The same for a day at the far end of the unemployment window.
__device__ auto levels_long_ago(const Env& env, int day) {
  if constexpr (REMEMBERS_WINDOW) return levels_on(env, day);
  else
    return [words = env.past_levels[PAST_WORDS + min(word_of(day), -1)], shift = shift_of(day)](int i) { return words[i] >> shift & 255; };
}

// Dollars a day: the open and healthy country earns its GDP.
__device__ float output_per_worker(const Env& env) {
  return env.daily_gdp / (env.pop_between_age_18_65 * env.total_population - env.total_idle);
}

__device__ float max_productivity(const Env& env, int i, float per_worker) {
  return (env.pop_between_age_18_65 - (LN_2 + env.unemployment_bias[i]) * 0.01f) * env.population[i] * per_worker;
}

__device__ float able_to_work(const Env& env, int i, float infected, float deaths) {
  return env.pop_between_age_18_65 * (env.population[i] - env.infection_too_sick_to_work_rate * infected - deaths);
}

__device__ float softplus(float x) { return max(x, 0.f) + __logf(1 + __expf(-fabsf(x))); }

// A day's reward of a state, or of the nation: health and economy, each placed in its range, then weighed.
template <class Gain> __device__ float welfare(const Env& env, int region, Gain gain) {
  auto place_in = [&](auto range, float x) { return __fdividef(x - range[0][region], range[1][region] - range[0][region]); };
  float per_most = __fdividef(1, env.most_earned[region]);
  float health = -env.new_deaths[region] * (env.value_of_life / DAYS_PER_YEAR) * per_most;
  float utility = 1 + gain(clamp(env.earned[region] * per_most, 0.1f, 3.f));
  float for_states = env.health_priority_scaling_agents, for_nation = env.health_priority_scaling_planner;
  float alpha = env.health_weight[region], priority = region == NATION ? for_nation : for_states;
  float weight = __fdividef(priority * alpha, max(1 - alpha + priority * alpha, 1e-30f));
  return weight * place_in(env.health_range, health) + (1 - weight) * place_in(env.economy_range, utility * (1 / DAYS_PER_YEAR));
}

__device__ void reset(Env& env, Team& team) {
  team.once([&](Random& rng) {
    auto draw = [&](float& multiplier, auto range) {
      float drawn = rng.uniform(range[0], range[1]);
      if (range[0] <= range[1]) multiplier = drawn;
    };
    draw(env.slope_multiplier, env.multiplier_ranges[0]);
    draw(env.intercept_multiplier, env.multiplier_ranges[1]);
    draw(env.unemployment_multiplier, env.multiplier_ranges[2]);
    env.subsidy_level = 0;
  });
  for (int word = -history_words; word < 0; ++word)
    team.each(env.states.size, [&](int i) { env.history[ring_slot(word)][i] = env.past_levels[max(PAST_WORDS + word, 0)][i]; });
  float per_worker = output_per_worker(env);
  team.each(env.states.size, [&, levels = levels_on(env, 0)](int i) {
    env.susceptible[i] = env.start_susceptible[i];
    env.infected[i] = env.start_infected[i];
    env.recovered[i] = env.start_recovered[i];
    env.vaccinated[i] = env.start_vaccinated[i];
    env.unemployed[i] = env.start_unemployed[i];
    env.deaths[i] = env.mortality * (env.recovered[i] - env.vaccinated[i]);
    env.productivity[i] = max(0.f, able_to_work(env, i, env.infected[i], env.deaths[i]) - env.unemployed[i]) * per_worker;
    env.level[i] = levels(i);
    env.free_from[i] = 0;
    for (int j = 0; j < num_filters; ++j) env.filters[j][i] = env.start_filters[j][i];
  });
}

__device__ bool step(Env& env, Team& team) {
  const int t = env.t;
  env.require(REMEMBERS_WINDOW || t <= window, "an episode longer than the unemployment window needs a simulator made with that episode_length");
  const int subsidy_level = (t - 1) % env.subsidy_interval == 0 ? env.planner[0].action : env.subsidy_level;
  const float subsidy = env.max_annual_subsidy_per_person * (1 / DAYS_PER_YEAR / num_subsidy_levels) * subsidy_level;  // a head
  const int days_of_doses = t >= env.first_vaccine_day && t % env.delivery_interval == 0 ? env.delivery_interval : 0;
  const float per_worker = output_per_worker(env);
  const float slope_multiplier = env.slope_multiplier, intercept_multiplier = env.intercept_multiplier;
  const float unemployment_multiplier = env.unemployment_multiplier;
  const float recovery_rate = clamp(env.recovery_rate, 0, 1);
  // In five states the published beta is negative at level 10, and the authors' kernels send the infected back to S.
  const float most_backflow = is_published_run(env, team) ? 1 - recovery_rate : 0;  // a share of the infected
  const auto lagged = levels_on(env, t - delay);
  const auto leaving = levels_long_ago(env, t - window), left = levels_long_ago(env, t - window - 1);
  const auto today = env.history[ring_slot(word_of(t))];

  // In each phase the loads come before the first store, so that a GPU has them all in flight at once.
  team.each(env.states.size, [&](int i) {
    float susceptible = env.susceptible[i], infected = env.infected[i], recovered = env.recovered[i];
    float vaccinated = env.vaccinated[i];
    float doses = floor(days_of_doses * (env.millions[i] * env.daily_vaccines_per_million_people));
    float vaccinations = min(doses, susceptible);
    float beta = intercept_multiplier * env.beta_intercept[i] + slope_multiplier * env.beta_slope[i] * lagged(i);
    float infections = beta * __fdividef(susceptible - vaccinations, env.population[i]) * infected;
    float recoveries = recovery_rate * infected;
    // No flow takes more people than its source holds, so that S + I + R stays the population.
    infections = min(max(-most_backflow * infected, infections), susceptible - vaccinations);
    env.susceptible[i] = susceptible - vaccinations - infections;
    env.infected[i] = infected = infected + infections - recoveries;
    env.recovered[i] = recovered += recoveries + vaccinations;
    env.vaccinated[i] = vaccinated += vaccinations;
    const float deaths = env.deaths[i] = env.mortality * (recovered - vaccinated);
    env.new_deaths[i] = env.mortality * recoveries;
    env.able[i] = able_to_work(env, i, infected, deaths);
  });

  team.each(env.states, [&](auto state) {
    const int i = state.index, old_level = env.level[i], free_from = env.free_from[i], word = today[i];
    const int level = state.action ? state.action : old_level;
    // Each filter is a decaying sum of the changes of level, less the change that has just left the window.
    float filters[num_filters], change = level - old_level, expired = leaving(i) - left(i), response = 0;
    for (int j = 0; j < num_filters; ++j) {
      filters[j] = env.decay[j] * env.filters[j][i] + change - env.decay_over_window[j] * expired;
      response += env.filter_weights[j][i] * filters[j];
    }
    for (int j = 0; j < num_filters; ++j) env.filters[j][i] = filters[j];
    env.response[i] = unemployment_multiplier * response;
    env.level[i] = level;
    env.free_from[i] = state.action ? t + env.action_cooldown_period : free_from;
    today[i] = word & ~(255u << shift_of(t)) | level << shift_of(t);
  });

  // Short phases let a CPU overlap their rounds, which one long chain of exponentials would not.
  team.each(env.response.size, [&](int i) { env.response[i] = softplus(env.response[i]); });
  team.each(env.states.size, [&](int i) {
    float unemployed = min((env.response[i] + env.unemployment_bias[i]) * env.population[i] * 0.01f, env.population[i]);
    env.unemployed[i] = unemployed;
    env.productivity[i] = env.earned[i] = max(0.f, env.able[i] - unemployed) * per_worker + subsidy * env.population[i];
    env.most_earned[i] = max_productivity(env, i, per_worker);
  });

  const float new_deaths = team.sum(env.states.size, [&](int i) { return env.new_deaths[i]; });
  const float earned = team.sum(env.states.size, [&](int i) { return env.earned[i]; });
  team.once([&] {
    float paid = subsidy * env.total_population;
    env.new_deaths[NATION] = new_deaths;
    env.earned[NATION] = earned - (1 + env.risk_free_interest_rate) * paid;
    env.most_earned[NATION] = env.daily_gdp;
    env.subsidy_level = subsidy_level;
    env.metrics.deaths += new_deaths;
    env.metrics.subsidy += paid;
  });
  auto weigh = [&](auto gain) {
    team.each(env.everyone.size, [&](int region) { env.welfare[region] = welfare(env, region, gain); });
  };
  // The gain from a share y of full output is (y^k − 1) / k. It tends to ln y as k does to 0, and a tiny k gives just that.
  const float k = env.economic_reward_crra_eta == 1 ? 1e-12f : 1 - env.economic_reward_crra_eta;
  if (k == -1) weigh([](float y) { return 1 - __fdividef(1, y); });
  else weigh([k](float y) { return expm1f(k * __logf(y)) * (1 / k); });
  team.each(env.everyone, [&](auto agent) { agent.reward = env.welfare[agent.id]; });
  return t >= env.episode_length;
}

__device__ void observe(Env& env, Team& team) {
  const int t = env.t, since_subsidy = t % env.subsidy_interval;
  const int earliest = max(t + 1, env.first_vaccine_day);
  const int next_delivery = (earliest + env.delivery_interval - 1) / env.delivery_interval * env.delivery_interval;
  const float days_to_subsidy = __fdividef(env.subsidy_interval - since_subsidy, env.subsidy_interval);
  const float subsidy_level = env.subsidy_level / float(num_subsidy_levels);
  const float days_to_vaccines = min(1.f, __fdividef(next_delivery - (t + 1), env.episode_length));
  const float time = t / float(env.episode_length), per_worker = output_per_worker(env);
  const auto lagged = levels_on(env, t - delay + 1);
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
    const float lagged_level = lagged(i) * (1.f / num_levels), level = env.level[i] * (1.f / num_levels);
    auto write_local = [&](auto obs) {
      obs.susceptible = susceptible, obs.infected = infected, obs.recovered = recovered;
      obs.deaths = deaths, obs.vaccinated = vaccinated, obs.unemployed = unemployed;
      obs.productivity = productivity, obs.lagged_level = lagged_level, obs.level = level;
    };
    write_local(state.obs);
    write_national(state.obs);
    write_local(planner.obs.states[i]);
    if (t + 1 < free_from) state.mask.allow_only(0);
  });
  team.once([&] {
    write_national(planner.obs);
    if (since_subsidy != 0) planner.mask.allow_only(0);
  });
}
