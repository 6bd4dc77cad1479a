// The caller's actions: checked, made legal for the rules, or drawn at random.
#pragma once

namespace warpenv {

// f(grid) on a group's discrete actions, in the integer type that the caller gave.
template <class Group, class F> WARPENV_FN void with_discrete_input(const Tile& tile, F f) {
  if (tile.has(FIRST_WIDE << Group::Choices32::slot)) f(Group::Choices64::in(tile));
  else f(Group::Choices32::in(tile));
}

template <class Group, class Words> WARPENV_FN Cursor<uint32_t> mask_of(const Tile& tile, int r, int agent) {
  return Words::in(tile).cursor(r).from(agent).every(Group::size);
}

// These two loops visit (r, agent, branch). A CPU takes a branch at a time, with vectors across agents or replicas.
// A GPU shares out all of them at once.
template <class Group, class Rows, class F> WARPENV_FN void each_agents_branch(Rows rows, F f) {
  if constexpr (WARPENV_GPU)
    rows.template cells<Group::size * Group::branches>([&](int r, uint32_t i) { f(r, i % Group::size, Group::branch(i / Group::size)); });
  else
    Group::each_branch([&](auto branch) { rows.template cells<Group::size>([&](int r, int agent) { f(r, agent, branch); }); });
}

template <class Group, class Rows, class Holds, class Report> WARPENV_FN void verify_branches(Rows rows, Holds holds, Report report) {
  if constexpr (WARPENV_GPU)
    rows.template verify<Group::size * Group::branches>(
        [&](int r, uint32_t i) { return holds(r, i % Group::size, Group::branch(i / Group::size)); },
        [&](int r, uint32_t i) { report(r, i % Group::size, Group::branch(i / Group::size)); });
  else
    Group::each_branch([&](auto branch) {
      rows.template verify<Group::size>([&](int r, int agent) { return holds(r, agent, branch); },
                                        [&](int r, int agent) { report(r, agent, branch); });
    });
}

// The actions of a replica that is waiting for its reset are ignored.
WARPENV_FN void verify_actions(const Tile& tile) {
  Rows<true> all{tile};
  auto ended = plan::Ended::in(tile);
  if (!tile.has(AUTO_RESET))
    all.verify<1>([&](int r, int) { return !ended(r); }, [&](int r, int) { tile.fail(r, EPISODE_OVER); });
  plan::groups([&](auto group) {
    using Group = decltype(group);
    if constexpr (Group::branches > 0)
      with_discrete_input<Group>(tile, [&](auto input) {
        auto choice = [&](int r, int agent, auto branch) { return input(r, agent * Group::branches + branch.number); };
        auto in_range = [&](int r, int agent, auto branch) { return uint64_t(choice(r, agent, branch)) < uint64_t(branch.size); };
        verify_branches<Group>(all, in_range, [&](int r, int agent, auto branch) {
          if (!ended(r)) tile.fail(r, ACTION_OUT_OF_RANGE, Group::name(), agent, choice(r, agent, branch), branch.size);
        });
      });
    if constexpr (Group::continuous > 0) {
      auto input = Group::ValuesIn::in(tile);
      all.verify<Group::size * Group::continuous>([&](int r, int i) { return fabsf(input(r, i)) <= FLT_MAX; }, [&](int r, int i) {
        if (!ended(r)) tile.fail(r, ACTION_NOT_FINITE, Group::name(), i / Group::continuous);
      });
    }
  });
}

// Whatever the input holds, the rules see only allowed choices and values inside their ranges.
template <class Group> WARPENV_FN void load_actions(const Tile& tile) {
  Rows<true> all{tile};
  auto illegal = Group::Illegal::in(tile);
  if constexpr (!Group::has_mask) all.fill<Group::size>(illegal, uint8_t(0));
  if constexpr (Group::branches > 0)
    with_discrete_input<Group>(tile, [&](auto input) {
      each_agents_branch<Group>(all, [&](int r, int agent, auto branch) {
        const auto given = input(r, agent * Group::branches + branch.number);
        const int wanted = (given >= 0) & (given < branch.size) ? given : 0;
        int played = wanted;
        if constexpr (Group::has_mask) {
          played = branch.legalise(mask_of<Group, typename Group::Mask>(tile, r, agent), wanted);
          if (played != wanted) Group::Notes::in(tile)(r, agent) = REPLACED;  // an agent's branches may all store this
        }
        Group::Choices::in(tile)(r, branch.number * Group::size + agent) = played;
      });
    });
  if constexpr (Group::continuous > 0)
    all.cells<Group::size>([&](int r, int agent) {
      Group::each_range([&](int j, Range range) {
        const float given = Group::ValuesIn::in(tile)(r, agent * Group::continuous + j);
        Group::Values::in(tile)(r, j * Group::size + agent) = given > range.high ? range.high : given > range.low ? given : range.low;
      });
    });
}

// Uniform over each branch's allowed choices and each range, from a stream that the rules do not share.
WARPENV_FN void sample_actions(const Tile& tile) {
  Rows<true> all{tile};
  auto key = plan::Key::in(tile);
  auto samples = plan::Samples::in(tile);
  plan::groups([&](auto group) {
    using Group = decltype(group);
    auto stream = [&](int r, int agent, int phase) {
      return Random({uint32_t(key(r, 0)), uint32_t(key(r, 1)), 0, uint32_t(samples(r)), SAMPLING}, phase, Group::first_id + agent);
    };
    if constexpr (Group::branches > 0)
      with_discrete_input<Group>(tile, [&](auto output) {
        all.cells<Group::size>([&](int r, int agent) {
          Random rng = stream(r, agent, 0);
          Group::each_branch([&](auto branch) {
            auto& choice = output(r, agent * Group::branches + branch.number);
            if constexpr (Group::has_mask) {
              auto mask = mask_of<Group, typename Group::Mask>(tile, r, agent);
              choice = branch.nth_allowed(mask, rng.integer(branch.count_allowed(mask)));
            } else choice = rng.integer(branch.size);
          });
        });
      });
    if constexpr (Group::continuous > 0)
      all.cells<Group::size>([&](int r, int agent) {
        Random rng = stream(r, agent, 1);
        Group::each_range([&](int j, Range range) {
          Group::ValuesIn::in(tile)(r, agent * Group::continuous + j) = rng.uniform(range.low, range.high);
        });
      });
  });
  all.cells<1>([&](int r, int) { samples(r) = uint32_t(samples(r)) + 1; });
}

}  // namespace warpenv
