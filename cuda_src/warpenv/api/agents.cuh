// How the rules reach a group's agents.
#pragma once
#include "warpenv/engine/tile.cuh"

namespace warpenv {

struct Replica {
  const Tile& tile;
  int r;
  bool final;  // observations go to the final_* outputs

  template <class Array> WARPENV_FN auto cursor(const char* name, int agent = -1) const {
    return Array::in(tile).cursor(r, Site{name, agent});
  }

  // Where the newest frame of an observation ends up: a slot of its history if frames are stacked.
  template <class Part> WARPENV_FN typename Part::Value* frame() const {
    if constexpr (Part::stack > 1)
      return Part::History::in(tile).row(r) + uint32_t(Part::Time::in(tile)(r)) % Part::stack * Part::width;
    else return final ? Part::Final::in(tile).row(r) : Part::Out::in(tile).row(r);
  }

  // Where the rules write it.
  template <class Part> WARPENV_FN Cursor<typename Part::Value> draft(const char* name, int agent = -1) const {
    if constexpr (Part::staged) return cursor<typename Part::Stage>(name, agent);
    else return {frame<Part>(), 1, Site{name, agent}};
  }
};

template <class Group> struct Agents {
  static constexpr int size = Group::size;
  const Replica _replica;

  WARPENV_FN auto operator[](Index index) const {
    return Group::agent(_replica, Site{Group::name()}.checked(index, size));
  }
  WARPENV_FN auto _any_item() const { return Group::agent(_replica, 0); }
  template <class Visit> WARPENV_FN void _spans(Visit visit, int first = 0) const {
    visit(size, first, [&](int i) { return Group::agent(_replica, i); });
  }
};

template <class First, class... Others> struct Everyone {
  static constexpr int size = (First::size + ... + Others::size);
  const Replica _replica;

  WARPENV_FN auto _any_item() const { return First::agent(_replica, 0); }
  template <class Visit> WARPENV_FN void _spans(Visit visit) const {
    Agents<First>{_replica}._spans(visit);
    (Agents<Others>{_replica}._spans(visit, Others::first_id), ...);
  }
};

}  // namespace warpenv
