// Observing: clear the drafts, let the rules write them, and publish observations and masks.
#pragma once
#include "warpenv/engine/stacking.cuh"

namespace warpenv {

template <class Part, bool Final, class Rows> WARPENV_FN void clear_draft(Rows rows) {
  const Tile& tile = rows.tile;
  using Value = typename Part::Value;
  Value blank = WARPENV_DEBUG && tile.has(MARKED) ? Value(-0.f) : Value(0);
  if constexpr (Part::staged) rows.template fill<Part::width>(Part::Stage::in(tile), blank);
  else if constexpr (!NARROW) rows.template fill<Part::width>(Grid<Value>{Replica{tile, 0, Final}.frame<Part>(), 0, 1}, blank);
  else rows.template cells<Part::width>([&](int r, int i) { Replica{tile, r, Final}.frame<Part>()[i] = blank; });
}

template <class Part, bool Final, class Rows> WARPENV_FN void publish_observation(Rows rows) {
  const Tile& tile = rows.tile;
  if constexpr (Part::staged) rows.template publish<Part>([&](int r) { return Replica{tile, r, Final}.frame<Part>(); });
  if constexpr (Part::stack > 1) publish_stack<Part>(rows, Final ? Part::Final::in(tile) : Part::Out::in(tile));
}

template <class Group, class Rows> WARPENV_FN void clear_mask(Rows rows) {
  each_agents_branch<Group>(rows, [&](int r, int agent, auto branch) {
    auto mask = mask_of<Group, typename Group::DraftMask>(rows.tile, r, agent);
    for (int w = 0; w < branch.words(); ++w) mask[branch.word + w] = every_choice(branch.size, w);
  });
}

// The simulator keeps its own copy, to check the next actions against.
template <class Group, bool Final, class Rows> WARPENV_FN void publish_mask(Rows rows, Grid<uint8_t> target) {
  const Tile& tile = rows.tile;
  auto draft = [&](int r, int agent) { return mask_of<Group, typename Group::DraftMask>(tile, r, agent); };
  each_agents_branch<Group>(rows, [&](int r, int agent, auto branch) {
    for (int w = 0; w < branch.words(); ++w) {
      uint32_t& bits = draft(r, agent)[branch.word + w];
      const uint32_t of_the_dead = w == Group::dead_choice / 32 ? 1u << Group::dead_choice % 32 : 0;
      if constexpr (Group::mortal) bits = alive<Group>(tile, r, agent) ? bits : of_the_dead;
      if constexpr (!Final) mask_of<Group, typename Group::Mask>(tile, r, agent)[branch.word + w] = bits;
    }
  });
  if constexpr (!Final && Group::masked) {
    auto allows_some = [&](int r, int agent, auto branch) { return branch.allows_some(draft(r, agent)); };
    verify_branches<Group>(rows, allows_some, [&](int r, int agent, auto branch) {
      const bool will_act = !plan::Ended::in(tile)(r);
      if (will_act) tile.fail(r, EMPTY_MASK, Group::name(), agent, branch.number);
    });
  }
  Group::each_branch([&](auto branch) { rows.template expand<Group>(branch, Group::DraftMask::in(tile), target); });
}

template <bool Final, class Rows> WARPENV_FN void observe_rows(Rows rows) {
  const Tile& tile = rows.tile;
  plan::parts([&](auto part) { clear_draft<decltype(part), Final>(rows); });
  plan::groups([&](auto group) {
    if constexpr (decltype(group)::has_mask) clear_mask<decltype(group)>(rows);
  });
  play(rows, OBSERVING, Final, [](Env& env, Team& team, int) { ::observe(env, team); });
  plan::parts([&](auto part) { publish_observation<decltype(part), Final>(rows); });
  plan::groups([&](auto group) {
    using Group = decltype(group);
    if constexpr (Group::branches > 0) {
      auto target = Final ? Group::FinalMaskOut::in(tile) : Group::MaskOut::in(tile);
      if constexpr (Group::has_mask) publish_mask<Group, Final>(rows, target);
      else rows.template fill<Group::size * Group::choices>(target, uint8_t(1));
    }
    auto shown = Group::AliveOut::in(tile);
    if constexpr (!Final && !Group::mortal) rows.template fill<Group::size>(shown, uint8_t(1));
    if constexpr (!Final && Group::mortal)
      rows.template cells<Group::size>([&](int r, int agent) { shown(r, agent) = alive<Group>(tile, r, agent); });
  });
}

WARPENV_FN void clear_final_outputs(const Tile& tile) {
  Rows<true> all{tile};
  plan::parts([&](auto part) {
    using Part = decltype(part);
    all.fill<Part::Final::width>(Part::Final::in(tile), typename Part::Value(0));
  });
  plan::groups([&](auto group) {
    using Group = decltype(group);
    if constexpr (Group::branches > 0) all.fill<Group::FinalMaskOut::width>(Group::FinalMaskOut::in(tile), uint8_t(0));
  });
}

}  // namespace warpenv
