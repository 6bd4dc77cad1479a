// One call on one tile: actions, the rules, rewards, episode ends, auto-reset and observations.
#pragma once

namespace warpenv {

WARPENV_FN void choose_replicas(const Tile& tile) {
  Rows<true> all{tile};
  auto status = plan::Status::in(tile);
  if (tile.has(STEP)) {
    int after_end = tile.has(AUTO_RESET) ? RESTARTS : ENDED;
    all.cells<1>([&](int r, int) {
      int ended = plan::Ended::in(tile)(r);
      status(r) = ended ? after_end : PLAYS;
      plan::Time::in(tile)(r) += !ended;
    });
  } else {
    auto wanted = (const bool*)tile.call.at[0];
    all.cells<1>([&](int r, int) {
      bool restarts = tile.has(RESET) && (!wanted || wanted[tile.first + r]);
      status(r) = restarts ? RESTARTS : plan::Ended::in(tile)(r) * ENDED;
    });
  }
}

template <class Group> WARPENV_FN void prepare_group(const Tile& tile) {
  Rows<true> all{tile};
  all.fill<Group::size>(Group::Reward::in(tile), 0.f);
  if constexpr (Group::shaped) all.fill<Group::size>(Group::Shaped::in(tile), 0.f);
  if constexpr (Group::has_notes) all.fill<Group::size>(Group::Notes::in(tile), 0);
  if (tile.has(STEP)) load_actions<Group>(tile);
  else if constexpr (!Group::has_mask) all.fill<Group::size>(Group::Illegal::in(tile), uint8_t(0));
  if constexpr (Group::mortal)
    all.cells<Group::size>([&](int r, int agent) { Group::Notes::in(tile)(r, agent) |= (1 - alive<Group>(tile, r, agent)) * ABSENT; });
}

// A running total as it is shown, and as it is kept: a replica that restarts begins again from zero.
WARPENV_FN float shown_total(float total, int status) { return (status & (PLAYS | RESTARTS)) == RESTARTS ? 0.f : total; }
WARPENV_FN float kept_total(float total, int status) { return status & RESTARTS ? 0.f : total; }

// In these two, words and bytes have loops of their own: mixed, a CPU vector needs 64 items to be used at all.
WARPENV_FN void report_episode(const Tile& tile) {
  Rows<true> all{tile};
  int limit = access(plan::TimeLimit::in(tile)(0)), at_end = tile.has(KEEP_FINAL) ? RESTARTS : 0;
  all.cells<1>([&](int r, int) {
    int status = plan::Status::in(tile)(r), t = plan::Time::in(tile)(r);
    plan::Length::in(tile)(r) = status == RESTARTS ? 0 : t;
    status |= t >= limit ? bit(status, PLAYS) * TRUNCATES : 0;
    status |= status & (TERMINATES | TRUNCATES) ? at_end | ENDED : 0;
    plan::Status::in(tile)(r) = status;
    plan::metrics([&](auto kept, auto shown) {
      float& total = decltype(kept)::in(tile)(r);
      decltype(shown)::in(tile)(r) = shown_total(total, status);
      total = kept_total(total, status);
    });
  });
  all.cells<1>([&](int r, int) {
    int status = plan::Status::in(tile)(r);
    plan::Ended::in(tile)(r) = bit(status, ENDED) & ~bit(status, RESTARTS);
    plan::Terminated::in(tile)(r) = bit(status, TERMINATES);
    plan::Truncated::in(tile)(r) = bit(status, TRUNCATES);
  });
}

template <class Group> WARPENV_FN void report_group(const Tile& tile) {
  Rows<true> all{tile};
  auto status = plan::Status::in(tile);
  auto notes = [&](int r, int agent) {
    if constexpr (Group::has_notes) return Group::Notes::in(tile)(r, agent);
    else return 0;
  };
  auto paid = [&](int r, int agent, float written) {
    return !Group::dead_earn && notes(r, agent) & ABSENT ? 0.f : written;
  };
  if constexpr (Group::shaped)
    all.cells<Group::size>([&](int r, int agent) {
      Group::ShapedOut::in(tile)(r, agent) = paid(r, agent, Group::Shaped::in(tile)(r, agent));
    });
  all.cells<Group::size>([&](int r, int agent) {
    float reward = paid(r, agent, Group::Reward::in(tile)(r, agent));
    float total = Group::Return::in(tile)(r, agent) + reward;
    Group::RewardOut::in(tile)(r, agent) = reward;
    Group::ReturnOut::in(tile)(r, agent) = shown_total(total, status(r));
    Group::Return::in(tile)(r, agent) = kept_total(total, status(r));
  });
  if constexpr (Group::has_mask)
    all.cells<Group::size>([&](int r, int agent) {
      Group::Illegal::in(tile)(r, agent) = bit(notes(r, agent), REPLACED) & bit(status(r), PLAYS);
    });
  all.cells<Group::size>([&](int r, int agent) {
    int over = bit(status(r), TERMINATES);
    if constexpr (Group::mortal) over = (over | (1 - alive<Group>(tile, r, agent))) & ~bit(notes(r, agent), ABSENT);
    Group::AgentTerminated::in(tile)(r, agent) = over;
  });
}

// For the checker: the outputs show all that the rules wrote during the call, whether it was paid or not.
template <class Group> WARPENV_FN void show_written_rewards(const Tile& tile) {
  Rows<true>{tile}.cells<Group::size>([&](int r, int agent) {
    Group::RewardOut::in(tile)(r, agent) = Group::Reward::in(tile)(r, agent);
    if constexpr (Group::shaped) Group::ShapedOut::in(tile)(r, agent) = Group::Shaped::in(tile)(r, agent);
  });
}

template <class Rows> WARPENV_FN void restart(Rows rows) {
  const Tile& tile = rows.tile;
  rows.template cells<1>([&](int r, int) {
    plan::Time::in(tile)(r) = 0;
    plan::Episode::in(tile)(r) = uint32_t(plan::Episode::in(tile)(r)) + 1;
  });
  plan::groups([&](auto group) {
    using Group = decltype(group);
    if constexpr (Group::mortal) rows.template cells<Group::size>([&](int r, int agent) { Group::Alive::in(tile)(r, agent) = true; });
  });
  play(rows, RESETTING, false, [&](Env& env, Team& team, int r) {
    if constexpr (plan::pool_size > 0) {
      int64_t start = team.random().integer(plan::pool_size);
      plan::pools([&](auto field, auto pool) {
        using Field = decltype(field);
        team.each(Field::width, [&](int i) { Field::in(tile)(r, i) = decltype(pool)::in(tile).first[start * Field::width + i]; });
      });
    }
    ::reset(env, team);
  });
}

WARPENV_FN void play_step(const Tile& tile) {
  auto status = plan::Status::in(tile);
  play(Rows<true>{tile}, STEPPING, false, [&](Env& env, Team& team, int r) {
    if (!(status(r) & PLAYS)) return;
    bool terminates = ::step(env, team);
    team.once([&] { status(r) = terminates ? PLAYS | TERMINATES : PLAYS; });
  });
}

WARPENV_FN void run_tile(const Tile& tile) {
  Rows<true> all{tile};
  auto status = plan::Status::in(tile);
  choose_replicas(tile);
  plan::groups([&](auto group) { prepare_group<decltype(group)>(tile); });
  if (tile.has(STEP)) play_step(tile);
  report_episode(tile);
  plan::groups([&](auto group) { report_group<decltype(group)>(tile); });
  if (tile.has(CLEAR_FINAL)) clear_final_outputs(tile);
  where(tile, [&](int r) { return bit(status(r), RESTARTS); }, [&](auto rows) {
    if (tile.has(STEP) && tile.has(KEEP_FINAL)) observe_rows<true>(rows);
    restart(rows);
  });
  observe_rows<false>(all);
  if constexpr (WARPENV_DEBUG)
    if (tile.has(WRITTEN_REWARDS)) plan::groups([&](auto group) { show_written_rewards<decltype(group)>(tile); });
}

}  // namespace warpenv
