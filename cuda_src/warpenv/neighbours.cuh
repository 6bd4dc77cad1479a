// The exact k nearest neighbours of points in a plane; see docs/neighbours.md.
//
// Few targets are simply scanned. Many are sorted along a Hilbert curve and cut into leaves under a binary tree of
// boxes, which adapts to crowds where a grid would not. A box also knows its lowest id, so that a pile of
// coincident points is pruned like any other.
#pragma once
#include "warpenv/sort.cuh"

namespace warpenv::neighbours {

constexpr int FEW_TARGETS = 256, LEAF_SIZE = 16, CURVE_BITS = 15;
// Seekers that search together: a CPU vector's worth, or one GPU thread's.
constexpr int LANES = WARPENV_GPU || NARROW ? 1 : 16;

template <class F> WARPENV_FN void each_lane(F f) {
#if !WARPENV_GPU && WARPENV_TEAM_SIZE > 1
#pragma GCC unroll 1  // unrolled first, it would not vectorise
#endif
  for (int lane = 0; lane < LANES; ++lane) f(lane);
}

// Squared distance, then id, as one number. Nothing is fused, so both back ends round alike.
using Rank = int64_t;
WARPENV_FN Rank rank_of(float dx, float dy, int id) {
#ifdef __CUDACC__
  float squared = __fadd_rn(__fmul_rn(dx, dx), __fmul_rn(dy, dy));
#else
  float squared = dx * dx + dy * dy;
#endif
  return Rank(__float_as_int(squared)) << 32 | uint32_t(id);
}

// How far along the Hilbert curve a cell lies.
WARPENV_FN int curve_position(int column, int row) {
  int position = 0;
  WARPENV_UNROLL
  for (int bit = CURVE_BITS - 1; bit >= 0; --bit) {
    int right = column >> bit & 1, up = row >> bit & 1;
    position = position << 2 | 3 * right ^ up;
    // The lower quadrants hold the curve mirrored in a diagonal.
    int change = (column ^ row ^ -right) & up - 1;
    column ^= change, row ^= change;
  }
  return position;
}

struct Box {
  float left = INFINITY, right = -INFINITY, bottom = INFINITY, top = -INFINITY;
  int lowest_id = INT_MAX;

  WARPENV_FN Box with(Box other) const {
    return {min(left, other.left), max(right, other.right), min(bottom, other.bottom), max(top, other.top),
            min(lowest_id, other.lowest_id)};
  }
  // No point inside ranks better. Rounding keeps order, so this holds in floats too.
  WARPENV_FN Rank bound(float x, float y) const {
    return rank_of(max(max(left - x, x - right), 0.f), max(max(bottom - y, y - top), 0.f), lowest_id);
  }
};

// Some seekers, and the K best that each has met, in order.
template <int K> struct Packet {
  alignas(LANES > 1 ? 64 : 8) Rank best[K][LANES];
  float x[LANES], y[LANES];
  int id[LANES];

  WARPENV_FN void meet(float other_x, float other_y, int other) {
    each_lane([&](int lane) {
      Rank rank = rank_of(other_x - x[lane], other_y - y[lane], other);
      rank = other == id[lane] ? INT64_MAX : rank;
      if (CONCURRENT_TEAM && rank >= best[K - 1][lane]) return;
      for (int k = K - 1; k > 0; --k) best[k][lane] = max(best[k - 1][lane], min(best[k][lane], rank));
      best[0][lane] = min(best[0][lane], rank);
    });
  }

  WARPENV_FN bool could_gain_from(Box box) const {
    int gains = 0;
    each_lane([&](int lane) { gains |= box.bound(x[lane], y[lane]) < best[K - 1][lane]; });
    return gains;
  }
};

// The lists and the tree of one search among N points, in scratch.
template <int N, class Space> struct Search {
  using List = Slice<Space>;
  using Sort = Sorter<N, Space>;
  // There are fewer than 4 N / LEAF_SIZE + 4 nodes, of five values each.
  static constexpr int SPACE = N <= FEW_TARGETS ? 4 * N + 2 : 7 * N + Sort::SPACE + 5 * (4 * N / LEAF_SIZE + 4);
  static_assert(Space::size >= SPACE, "neighbour_fields() was given fewer points than the coordinates have");

  Team& team;
  const Space space;
  const List seekers{space, 0}, targets{space, N}, target_x{space, 2 * N}, target_y{space, 3 * N};
  const List nodes{space, 7 * N + Sort::SPACE};  // node n has the children 2n and 2n + 1; the root is 1
  int num_seekers = 0, num_targets = 0, first_leaf = 0;

  WARPENV_FN Box target(int slot) const {
    float x = __int_as_float(target_x[slot]), y = __int_as_float(target_y[slot]);
    return {x, x, y, y, targets[slot]};
  }
  WARPENV_FN Box box(int node) const {
    auto side = [&](int k) { return __int_as_float(nodes[5 * node + k]); };
    return {side(0), side(1), side(2), side(3), nodes[5 * node + 4]};
  }
  WARPENV_FN void set_box(int node, Box box) const {
    nodes[5 * node] = __float_as_int(box.left), nodes[5 * node + 1] = __float_as_int(box.right);
    nodes[5 * node + 2] = __float_as_int(box.bottom), nodes[5 * node + 3] = __float_as_int(box.top);
    nodes[5 * node + 4] = box.lowest_id;
  }

  // Ranks are all different, so the order of a list never shows in a result.
  template <class Seeks, class IsTarget> WARPENV_FN void list_in_any_order(Seeks seeks, IsTarget is_target) {
    const List lengths{space, 4 * N};
    team.each(2, [&](int i) { lengths[i] = 0; });
    team.each(N, [&](int i) {
      if (seeks(i)) seekers[atomic_add(lengths[0], 1)] = i;
      if (is_target(i)) targets[atomic_add(lengths[1], 1)] = i;
    });
    num_seekers = lengths[0], num_targets = lengths[1];
  }

  template <class X, class Y, class Seeks, class IsTarget>
  WARPENV_FN void list_along_curve(X x, Y y, Seeks seeks, IsTarget is_target) {
    auto least = [&](auto values, float sign) {
      return team.min(N, [&](int i) {
        float value = sign * values[i];
        return is_target(i) ? value : INFINITY;
      });
    };
    const float left = least(x, 1), right = -least(x, -1), bottom = least(y, 1), top = -least(y, -1);
    const float last_cell = (1 << CURVE_BITS) - 1, cells_per_unit = last_cell / max(right - left, top - bottom);
    auto cell = [&](float offset) { return int(fminf(fmaxf(offset * cells_per_unit, 0.f), last_cell)); };
    const List codes{space, 4 * N};
    team.each(N, [&](int i) { codes[i] = curve_position(cell(x[i] - left), cell(y[i] - bottom)); });

    const Sort sorter{team, {space, 7 * N}};
    const List order = sorter.sorted(N, codes, 2 * CURVE_BITS, {space, 5 * N}, {space, 6 * N});
    auto pick = [&](List list, auto wanted) {
      return sorter.template distribute<2>(
          N, [&](int i) { return wanted(order[i]) ? 0 : 1; }, [&](int i, int position) { list[position] = order[i]; });
    };
    num_seekers = pick(seekers, seeks);
    num_targets = pick(targets, is_target);
  }

  WARPENV_FN void build_tree() {
    first_leaf = 1 << 32 - __clz((num_targets - 1) / LEAF_SIZE);
    team.each(first_leaf, [&](int leaf) {
      Box around;
      for (int slot = leaf * LEAF_SIZE; slot < min(num_targets, (leaf + 1) * LEAF_SIZE); ++slot) around = around.with(target(slot));
      set_box(first_leaf + leaf, around);
    });
    for (int first = first_leaf / 2; first > 0; first /= 2)
      team.each(first, [&](int i) { set_box(first + i, box(2 * (first + i)).with(box(2 * (first + i) + 1))); });
  }

  template <int K> WARPENV_FN void scan(Packet<K>& packet, int begin, int end) const {
    for (int slot = begin; slot < end; ++slot) packet.meet(__int_as_float(target_x[slot]), __int_as_float(target_y[slot]), targets[slot]);
  }

  // Depth first, the nearer child first. Bit b of `pending`: the sibling of the ancestor b levels up is still to come.
  template <int K> WARPENV_FN void walk(Packet<K>& packet) const {
    const float x = packet.x[LANES / 2], y = packet.y[LANES / 2];
    for (int node = 1, pending = 0;;) {
      if (packet.could_gain_from(box(node))) {
        if (node < first_leaf) {
          node = 2 * node + (box(2 * node + 1).bound(x, y) < box(2 * node).bound(x, y));
          pending = 2 * pending + 1;
          continue;
        }
        int begin = (node - first_leaf) * LEAF_SIZE;
        scan(packet, begin, min(begin + LEAF_SIZE, num_targets));
      }
      if (!pending) return;
      int levels = __ffs(pending) - 1;
      node = node >> levels ^ 1, pending = pending >> levels ^ 1;
    }
  }
};

template <class Space, int K, int N, class X, class Y, class Seeks, class IsTarget>
WARPENV_FN void find(Team& team, Space space, View<int, K, N> nearest, X x, Y y, Seeks wants, IsTarget counts, float within) {
  static_assert(X::size == N && Y::size == N, "the coordinates and the result must have the same number of points");
  auto finite = [&](int i) { return (fabsf(x[i]) < INFINITY) & (fabsf(y[i]) < INFINITY); };
  auto seeks = [&](int i) { return finite(i) & bool(wants(i)); };
  auto is_target = [&](int i) { return finite(i) & bool(counts(i)); };

  Search<N, Space> search{team, space};
  bool many = false;
  if constexpr (N > FEW_TARGETS) {
    many = team.sum(N, is_target) > FEW_TARGETS;
    if (many) search.list_along_curve(x, y, seeks, is_target);
  }
  if (!many) search.list_in_any_order(seeks, is_target);
  team.each(search.num_targets, [&](int slot) {
    int i = search.targets[slot];
    search.target_x[slot] = __float_as_int(x[i]), search.target_y[slot] = __float_as_int(y[i]);
  });
  if (many) search.build_tree();
  team.each(K * N, [&](int i) { nearest._at[i] = -1; });

  const Rank too_far = rank_of(max(within, 0.f), 0, 0);
  team.each((search.num_seekers + LANES - 1) / LANES, [&](int number) {
    Packet<K> packet;
    each_lane([&](int lane) {  // spare lanes repeat the last seeker
      int i = packet.id[lane] = search.seekers[min(number * LANES + lane, search.num_seekers - 1)];
      packet.x[lane] = x[i], packet.y[lane] = y[i];
    });
    for (int k = 0; k < K; ++k) each_lane([&](int lane) { packet.best[k][lane] = too_far; });
    if (many) search.walk(packet);
    else search.scan(packet, 0, search.num_targets);
    each_lane([&](int lane) {
      for (int k = 0; k < K; ++k) nearest[k][packet.id[lane]] = packet.best[k][lane] < too_far ? int(packet.best[k][lane]) : -1;
    });
  });
}

}  // namespace warpenv::neighbours

// For each point i that seeks(i), nearest[k][i] becomes its k-th nearest other point j that is_target(j), closer than
// `within`; ties go to the lower j. Every other entry becomes −1. Call it between phases.
template <class Result, class X, class Y, class Seeks, class IsTarget>
WARPENV_FN void find_nearest(const Env& env, Team& team, Result nearest, X x, Y y, Seeks seeks, IsTarget is_target,
                             float within = INFINITY) {
  warpenv::neighbours::find(team, env.neighbour_space, nearest, x, y, seeks, is_target, within);
}
