// Sorting and prefix sums of a field, a row of one, or a plain array.
// With a team they are phases of their own. Without one, the caller does the work alone, as it must inside a phase.
#pragma once
#include "warpenv/api/team.cuh"

namespace warpenv {

// Stands in for a team where there is only one member.
struct Alone {
  template <class Body> WARPENV_FN void each(int count, Body body) const {
    for (int i = 0; i < count; ++i) body(i);
  }
};

namespace ordering {

constexpr int MOST_RANKED = 128;  // up to here, n² comparisons in one phase are quicker than a network's many phases
constexpr int MOST_SUMMED_IN_ORDER = 64;

// Ascending, with NaNs last.
template <class T> WARPENV_FN bool less(T a, T b) { return (a < b) | ((a == a) & (b != b)); }
template <class T> WARPENV_FN bool precedes(T a, int place_of_a, T b, int place_of_b) {
  return less(a, b) | (!less(b, a) & (place_of_a < place_of_b));
}

// Batcher's bitonic network, in the form where every exchange moves the lesser item down. So N may be any number.
template <int N, class Crew, class Items, class Less> WARPENV_FN void bitonic(Crew& crew, Items& items, Less is_less) {
  for (int run = 1; run < N; run *= 2)
    for (int gap = run; gap > 0; gap /= 2) {
      const int to_partner = gap == run ? 2 * run - 1 : gap;  // two sorted runs are first compared end to end
      crew.each(N, [&](int i) {
        const int partner = i ^ to_partner;
        if (partner < i || partner >= N) return;
        const auto low = items[i], high = items[partner];
        if (is_less(high, low)) items[i] = high, items[partner] = low;
      });
    }
}

// out[k] = item_of(i) for the i that has the k-th key. `is_less` orders two such items.
template <class Crew, class Keys, class Out, class ItemOf, class Less>
WARPENV_FN void arrange(Crew& crew, Keys& keys, Out& out, ItemOf item_of, Less is_less) {
  constexpr int N = SIZE_OF<Keys>;
  static_assert(SIZE_OF<Out> == N, "the result of a sort must have the size of its input");
  if constexpr (N <= MOST_RANKED) {
    crew.each(N, [&](int i) {
      const auto key = keys[i];
      int rank = 0;
      for (int other = 0; other < N; ++other) rank += precedes(keys[other], other, key, i);
      out[rank] = item_of(i);
    });
  } else {
    crew.each(N, [&](int i) { out[i] = item_of(i); });
    bitonic<N>(crew, out, is_less);
  }
}

constexpr __host__ __device__ int square_root_at_least(int n, int root = 1) {
  return root * root >= n ? root : square_root_at_least(n, 2 * root);
}

}  // namespace ordering

// Called as warpenv::sort and so on. In a namespace apart, they never compete with an author's own `sort`.
namespace qualified {

// `sorted` becomes the values in ascending order, with NaNs last. The two must not overlap.
template <class Crew, class Values, class Sorted> WARPENV_FN void sort(Crew&& crew, Values&& values, Sorted&& sorted) {
  auto is_less = [](auto a, auto b) { return ordering::less(a, b); };
  ordering::arrange(crew, values, sorted, [&](int i) { return values[i]; }, is_less);
}

// order[k] becomes the index of the k-th least key. Equal keys keep their order.
template <class Crew, class Keys, class Order> WARPENV_FN void argsort(Crew&& crew, Keys&& keys, Order&& order) {
  auto is_less = [&](int a, int b) { return ordering::precedes(keys[a], a, keys[b], b); };
  ordering::arrange(crew, keys, order, [](int i) { return i; }, is_less);
}

// Each value becomes the sum of itself and all before it. The order of the additions depends on the size alone.
template <class Crew, class Values> WARPENV_FN void prefix_sum(Crew&& crew, Values&& values) {
  constexpr int N = SIZE_OF<Values>;
  constexpr int CHUNK = N <= ordering::MOST_SUMMED_IN_ORDER ? N : ordering::square_root_at_least(N);
  constexpr int CHUNKS = (N + CHUNK - 1) / CHUNK;
  auto last_of = [](int chunk) { return min(N, (chunk + 1) * CHUNK) - 1; };
  crew.each(CHUNKS, [&](int chunk) {
    for (int i = chunk * CHUNK + 1; i <= last_of(chunk); ++i) values[i] += values[i - 1];
  });
  if constexpr (CHUNKS > 1) {
    crew.each(1, [&](int) {
      for (int chunk = 1; chunk < CHUNKS; ++chunk) values[last_of(chunk)] += values[last_of(chunk - 1)];
    });
    crew.each(CHUNKS - 1, [&](int before) {
      const auto carried = values[last_of(before)];
      for (int i = last_of(before) + 1; i < last_of(before + 1); ++i) values[i] += carried;
    });
  }
}

template <class Values, class Sorted> WARPENV_FN void sort(Values&& values, Sorted&& sorted) { sort(Alone(), values, sorted); }
template <class Keys, class Order> WARPENV_FN void argsort(Keys&& keys, Order&& order) { argsort(Alone(), keys, order); }
template <class Values> WARPENV_FN void prefix_sum(Values&& values) { prefix_sum(Alone(), values); }

}  // namespace qualified
using namespace qualified;

}  // namespace warpenv
