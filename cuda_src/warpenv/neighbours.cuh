// The exact k nearest neighbours of points in a plane; see docs/neighbours.md.
//
// Few targets are simply scanned. Many are sorted along a Hilbert curve and cut into leaves under a binary tree of
// boxes, which adapts to crowds where a grid would not. A box also knows its lowest id, so that a pile of
// coincident points is pruned like any other.
#pragma once
#include "warpenv/radix_sort.cuh"

// A CPU build keeps one copy of a search, which halves the time to compile it.
#if WARPENV_GPU || WARPENV_TEAM_SIZE == 1
#define WARPENV_SEARCH_FN WARPENV_FN
#else
#define WARPENV_SEARCH_FN __attribute__((noinline, flatten))
#endif

namespace warpenv::neighbours {

constexpr int FEW_TARGETS = 256, LEAF_SIZE = 16, CURVE_BITS = 14, DIGIT_BITS = 6;
// In this order, the seekers of a sorted list are one stretch, and so are the targets.
enum Role { SEEKER, BOTH, TARGET, NEITHER };
// Seekers that search together: a CPU vector's worth, or one GPU thread's.
constexpr int LANES = WARPENV_GPU || NARROW ? 1 : 16;

template <class F> WARPENV_FN void each_lane(F f) {
#if !WARPENV_GPU && WARPENV_TEAM_SIZE > 1
  WARPENV_NO_UNROLL  // unrolled first, it would not vectorise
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
  return (Rank(__float_as_int(squared)) << 32) | uint32_t(id);
}

// How far along the Hilbert curve a cell lies.
WARPENV_FN int curve_position(int column, int row) {
  int position = 0;
  WARPENV_UNROLL
  for (int bit = CURVE_BITS - 1; bit >= 0; --bit) {
    const int right = (column >> bit) & 1, up = (row >> bit) & 1;
    const int quadrant = (3 * right) ^ up;  // the curve visits lower left, upper left, upper right, lower right
    position = 4 * position + quadrant;
    // A lower quadrant holds the curve mirrored in a diagonal: swap column and row, and on the right invert them too.
    // Masks of all ones do it without a branch, so that the loop over points vectorises.
    const int is_right = -right, is_lower = up - 1;
    const int change = (column ^ row ^ is_right) & is_lower;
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

// A search among N points, in scratch. Floats are kept there as their bits.
template <int N> struct Search {
  using RolePass = RadixPass<N, 4>;
  using CodePass = RadixPass<N, 1 << DIGIT_BITS>;
  static constexpr bool HAS_TREE = N > FEW_TARGETS;
  static constexpr int NODE_VALUES = 5 * (4 * N / LEAF_SIZE);  // the leaves are padded to a power of two
  static constexpr int SPACE = 7 * N + (HAS_TREE ? CodePass::SPACE + NODE_VALUES : RolePass::SPACE);
  const Slice space;

  // By id: the coordinates, and a code that is the role and then the position on the curve.
  WARPENV_FN Slice x() const { return space.part(0, N); }
  WARPENV_FN Slice y() const { return space.part(N, N); }
  WARPENV_FN Slice codes() const { return space.part(2 * N, N); }
  // By slot, in order of code. The sort goes back and forth between two lists of ids and ends in the first.
  WARPENV_FN Slice ids(int list = 0) const { return space.part((3 + list) * N, N); }
  WARPENV_FN Slice sorted_x() const { return space.part(5 * N, N); }
  WARPENV_FN Slice sorted_y() const { return space.part(6 * N, N); }
  WARPENV_FN Slice counts() const { return space.part(7 * N, HAS_TREE ? CodePass::SPACE : RolePass::SPACE); }
  // The root is node 1, and node n has the children 2n and 2n + 1.
  WARPENV_FN Slice node(int n) const { return space.part(7 * N + CodePass::SPACE + 5 * n, 5); }

  WARPENV_FN Role role(int i) const { return Role(codes()[i] >> (2 * CURVE_BITS)); }
  WARPENV_FN bool is_target(int i) const { return (role(i) == BOTH) | (role(i) == TARGET); }
  WARPENV_FN Box point(int slot) const {
    float x = __int_as_float(sorted_x()[slot]), y = __int_as_float(sorted_y()[slot]);
    return {x, x, y, y, ids()[slot]};
  }
  WARPENV_FN Box box(int n) const {
    Slice at = node(n);
    return {__int_as_float(at[0]), __int_as_float(at[1]), __int_as_float(at[2]), __int_as_float(at[3]), at[4]};
  }
  WARPENV_FN void set_box(int n, Box box) const {
    Slice at = node(n);
    at[0] = __float_as_int(box.left), at[1] = __float_as_int(box.right);
    at[2] = __float_as_int(box.bottom), at[3] = __float_as_int(box.top), at[4] = box.lowest_id;
  }

  WARPENV_FN void sort_along_curve(Team& team) const {
    auto least = [&](Slice values, float sign) {
      return team.min(N, [&](int i) {
        float value = sign * __int_as_float(values[i]);
        return is_target(i) ? value : INFINITY;
      });
    };
    const float left = least(x(), 1), right = -least(x(), -1), bottom = least(y(), 1), top = -least(y(), -1);
    const float last_cell = (1 << CURVE_BITS) - 1, cells_per_unit = last_cell / max(right - left, top - bottom);
    auto cell = [&](int bits, float low) { return int(fminf(fmaxf((__int_as_float(bits) - low) * cells_per_unit, 0.f), last_cell)); };
    constexpr int PASSES = (2 * CURVE_BITS + 2 + DIGIT_BITS - 1) / DIGIT_BITS;
    team.each(N, [&](int i) {
      codes()[i] |= curve_position(cell(x()[i], left), cell(y()[i], bottom));
      ids(PASSES % 2)[i] = i;
    });
    WARPENV_NO_UNROLL
    for (int pass = 0; pass < PASSES; ++pass) {
      const Slice from = ids((PASSES - pass) % 2), to = ids((PASSES - pass - 1) % 2);
      CodePass{counts()}.run(
          team, [&](int slot) { return (codes()[from[slot]] >> (pass * DIGIT_BITS)) & ((1 << DIGIT_BITS) - 1); },
          [&](int slot, int position) { to[position] = from[slot]; });
    }
  }

  // Seekers have the slots below `seekers_end`. `first_leaf` is a node, or 0 where there is no tree.
  struct Lists { int seekers_end, targets_begin, targets_end, first_leaf; };

  WARPENV_SEARCH_FN Lists arrange(Team& team) const {
    auto count_to = [&](Role last) { return team.sum(N, [&](int i) { return role(i) <= last; }); };
    Lists lists{count_to(BOTH), count_to(SEEKER), count_to(TARGET), 0};
    const int num_targets = lists.targets_end - lists.targets_begin;
    if constexpr (HAS_TREE)
      if (num_targets > FEW_TARGETS) {
        sort_along_curve(team);
        const int last_leaf = (num_targets - 1) / LEAF_SIZE, depth = 32 - __clz(last_leaf);
        lists.first_leaf = 1 << depth;
      }
    if (!lists.first_leaf) RolePass{counts()}.run(team, [&](int i) { return role(i); }, [&](int i, int slot) { ids()[slot] = i; });
    team.each(lists.targets_end, [&](int slot) { sorted_x()[slot] = x()[ids()[slot]], sorted_y()[slot] = y()[ids()[slot]]; });
    if constexpr (HAS_TREE) build_tree(team, lists);
    return lists;
  }

  WARPENV_FN void build_tree(Team& team, Lists lists) const {
    team.each(lists.first_leaf, [&](int leaf) {
      const int begin = lists.targets_begin + leaf * LEAF_SIZE, end = min(begin + LEAF_SIZE, lists.targets_end);
      Box around;
      for (int slot = begin; slot < end; ++slot) around = around.with(point(slot));
      set_box(lists.first_leaf + leaf, around);
    });
    for (int first = lists.first_leaf / 2; first > 0; first /= 2)
      team.each(first, [&](int i) { set_box(first + i, box(2 * (first + i)).with(box(2 * (first + i) + 1))); });
  }

  template <int K> WARPENV_FN void scan(Packet<K>& packet, int begin, int end) const {
    WARPENV_NO_UNROLL
    for (int slot = begin; slot < end; ++slot)
      packet.meet(__int_as_float(sorted_x()[slot]), __int_as_float(sorted_y()[slot]), ids()[slot]);
  }

  // Depth first, the nearer child first. Bit b of `pending`: the sibling of the ancestor b levels up is still to come.
  template <int K> WARPENV_FN void walk(Packet<K>& packet, Lists lists) const {
    const float x = packet.x[LANES / 2], y = packet.y[LANES / 2];
    for (int n = 1, pending = 0;;) {
      if (packet.could_gain_from(box(n))) {
        if (n < lists.first_leaf) {
          const bool second_is_nearer = box(2 * n + 1).bound(x, y) < box(2 * n).bound(x, y);
          n = 2 * n + second_is_nearer;
          pending = 2 * pending + 1;
          continue;
        }
        int begin = lists.targets_begin + (n - lists.first_leaf) * LEAF_SIZE;
        scan(packet, begin, min(begin + LEAF_SIZE, lists.targets_end));
      }
      if (!pending) return;
      // Climb to the nearest ancestor whose sibling is still to come, and cross to that sibling.
      const int levels = __ffs(pending) - 1;
      const int ancestor = n >> levels;
      n = ancestor ^ 1;
      pending = (pending >> levels) & ~1;
    }
  }

  // `nearest` is (K, N).
  template <int K> WARPENV_SEARCH_FN void run(Team& team, const Slice nearest, float within) const {
    const Lists lists = arrange(team);
    const Rank too_far = rank_of(max(within, 0.f), 0, 0);
    team.each(K * N, [&](int i) { nearest[i] = -1; });
    team.each((lists.seekers_end + LANES - 1) / LANES, [&](int number) {
      Packet<K> packet;
      each_lane([&](int lane) {  // spare lanes repeat the last seeker
        Box seeker = point(min(number * LANES + lane, lists.seekers_end - 1));
        packet.x[lane] = seeker.left, packet.y[lane] = seeker.bottom, packet.id[lane] = seeker.lowest_id;
      });
      for (int k = 0; k < K; ++k) each_lane([&](int lane) { packet.best[k][lane] = too_far; });
      if (HAS_TREE && lists.first_leaf) walk(packet, lists);
      else scan(packet, lists.targets_begin, lists.targets_end);
      each_lane([&](int lane) {
        for (int k = 0; k < K; ++k) nearest[k * N + packet.id[lane]] = packet.best[k][lane] < too_far ? int(packet.best[k][lane]) : -1;
      });
    });
  }
};

// For each point i that seeks(i), nearest[k][i] becomes its k-th nearest other point j that is_target(j), closer than
// `within`; ties go to the lower j. Every other entry becomes −1. Call it between phases.
template <int Space, int K, int N, class X, class Y, class Seeks, class IsTarget>
WARPENV_FN void find_nearest(View<int, Space> space, Team& team, View<int, K, N> nearest, X x, Y y, Seeks seeks,
                             IsTarget is_target, float within = INFINITY) {
  static_assert(X::size == N && Y::size == N, "the coordinates and the result must have the same number of points");
  static_assert(Space >= Search<N>::SPACE, "neighbour_fields() was given too few points");
  const Search<N> search{{space._at, Search<N>::SPACE}};
  team.each(N, [&](int i) {
    const float at_x = x[i], at_y = y[i];
    const bool finite = (fabsf(at_x) < INFINITY) & (fabsf(at_y) < INFINITY), seeker = seeks(i), target = is_target(i);
    const int role = seeker ? (target ? BOTH : SEEKER) : (target ? TARGET : NEITHER);
    search.x()[i] = __float_as_int(at_x), search.y()[i] = __float_as_int(at_y);
    search.codes()[i] = (finite ? role : NEITHER) << (2 * CURVE_BITS);
  });
  search.template run<K>(team, {nearest._at, K * N}, within);
}

// The same, in the space that `neighbour_fields` declares.
template <class AnyEnv, class... Arguments>
WARPENV_FN auto find_nearest(const AnyEnv& env, Team& team, Arguments... arguments) -> decltype(void(env.t)) {
  find_nearest(env.neighbour_space, team, arguments...);
}

}  // namespace warpenv::neighbours

using warpenv::neighbours::find_nearest;
