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

// The actions of a replica that is waiting for its reset are ignored.
WARPENV_FN void verify_actions(const Tile& tile) {
  Rows<true> all{tile};
  auto ended = plan::Ended::in(tile);
  if (!tile.has(AUTO_RESET))
    all.verify<1>([&](int r, int) { return !ended(r); }, [&](int r, int) { tile.site(r, "").fail(EPISODE_OVER); });
  plan::groups([&](auto group) {
    using Group = decltype(group);
    if constexpr (Group::branches > 0)
      with_discrete_input<Group>(tile, [&](auto input) {
        Group::each_branch([&](auto branch) {
          using Branch = decltype(branch);
          auto choice = [&](int r, int agent) { return input(r, agent * Group::branches + Branch::number); };
          all.verify<Group::size>([&](int r, int agent) { return uint64_t(choice(r, agent)) < Branch::size; },
                                  [&](int r, int agent) {
                                    if (!ended(r)) tile.site(r, Group::name(), agent).fail(ACTION_OUT_OF_RANGE, choice(r, agent), Branch::size);
                                  });
        });
      });
    if constexpr (Group::continuous > 0) {
      auto input = Group::ValuesIn::in(tile);
      all.verify<Group::size * Group::continuous>([&](int r, int i) { return fabsf(input(r, i)) <= FLT_MAX; }, [&](int r, int i) {
        if (!ended(r)) tile.site(r, Group::name(), i / Group::continuous).fail(ACTION_NOT_FINITE);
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
      all.cells<Group::size>([&](int r, int agent) {
        int replaced = 0;
        Group::each_branch([&](auto branch) {
          using Branch = decltype(branch);
          auto given = input(r, agent * Group::branches + Branch::number);
          int wanted = (given >= 0) & (given < Branch::size) ? given : 0, played = wanted;
          if constexpr (Group::has_mask) played = Branch::legalise(mask_of<Group, typename Group::Mask>(tile, r, agent), wanted);
          Group::Choices::in(tile)(r, Branch::number * Group::size + agent) = played;
          replaced |= played ^ wanted;
        });
        if constexpr (Group::has_mask) Group::Notes::in(tile)(r, agent) = replaced ? REPLACED : 0;
      });
    });
  if constexpr (Group::continuous > 0)
    all.cells<Group::size>([&](int r, int agent) {
      Group::each_range([&](int j, float low, float high) {
        float given = Group::ValuesIn::in(tile)(r, agent * Group::continuous + j);
        Group::Values::in(tile)(r, j * Group::size + agent) = given > high ? high : given > low ? given : low;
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
            using Branch = decltype(branch);
            auto& choice = output(r, agent * Group::branches + Branch::number);
            if constexpr (Group::has_mask) {
              auto mask = mask_of<Group, typename Group::Mask>(tile, r, agent);
              choice = Branch::nth_allowed(mask, rng.integer(Branch::count_allowed(mask)));
            } else choice = rng.integer(Branch::size);
          });
        });
      });
    if constexpr (Group::continuous > 0)
      all.cells<Group::size>([&](int r, int agent) {
        Random rng = stream(r, agent, 1);
        Group::each_range([&](int j, float low, float high) {
          Group::ValuesIn::in(tile)(r, agent * Group::continuous + j) = rng.uniform(low, high);
        });
      });
  });
  all.cells<1>([&](int r, int) { samples(r) = uint32_t(samples(r)) + 1; });
}

}  // namespace warpenv
