// A replica's team. Its phases share out items; code between phases runs on every member alike.
#pragma once
#include "warpenv/engine/faults.cuh"
#include "warpenv/api/random.cuh"
#if WARPENV_GPU
#include "warpenv/gpu/crew.cuh"
#else
#include "warpenv/cpu/crew.cuh"
#endif

namespace warpenv {

// A range is one or more spans: visit(count, index of the span's first item, item by its place in the span).
struct Indices {
  int count;
  template <class Visit> WARPENV_FN void _spans(Visit visit) const { visit(count, 0, [](int i) { return i; }); }
  WARPENV_FN int _any_item() const { return 0; }
};
WARPENV_FN Indices as_range(int count) { return {count}; }
template <class Range> WARPENV_FN auto as_range(const Range& range) -> decltype(range._any_item(), Range(range)) {
  return range;
}

// A phase's body takes its random stream as a last parameter, if it wants one.
template <class Body, class... Item>
WARPENV_FN auto call_body(int, Body& body, Random& rng, Item... item) -> decltype(body(item..., rng)) {
  return body(item..., rng);
}
template <class Body, class... Item> WARPENV_FN auto call_body(long, Body& body, Random&, Item... item) {
  return body(item...);
}

// The ends of a type's range, from which `min` and `max` start.
template <class T> WARPENV_FN T highest(T) {
  if constexpr (std::is_floating_point_v<T>) return INFINITY;
  else return std::make_unsigned_t<T>(-1) >> std::is_signed_v<T>;
}
template <class T> WARPENV_FN T lowest(T) {
  if constexpr (std::is_floating_point_v<T>) return -INFINITY;
  else return ~highest(T());
}

template <class T> struct Ranked {
  T value;
  uint32_t index;  // all ones for no item
};

// What a narrow team does alone. Unrolling leaves the loop across replicas innermost, where it vectorises.
struct Solo {
  static WARPENV_FN void barrier() {}
  template <class F> static WARPENV_FN void share(int count, F f) {
    WARPENV_UNROLL
    for (int i = 0; i < count; ++i) f(i);
  }
  template <class T, class Term, class Join> static WARPENV_FN T reduce(int count, T total, Term term, Join join) {
    share(count, [&](int i) { total = join(total, term(i)); });
    return total;
  }
};

#if WARPENV_TEAM_SIZE == 1
using Members = Solo;
#else
using Members = Crew;
#endif

class Team {
 public:
  WARPENV_FN Team(Moment now, bool reversed) : now(now), reversed(reversed) {}
  Team(const Team&) = delete;  // a copy would repeat the phases' random numbers

  // body(item[, rng]) for each item of a count, a group or `env.everyone`, in any order.
  template <class Range, class Body> WARPENV_FN void each(Range range, Body body, Line line = Line::here()) {
    begin(line);
    as_range(range)._spans([&](int count, int first, auto item) {
      Members::share(count, [&](int k) {
        int i = WARPENV_DEBUG && reversed ? count - 1 - k : k;
        Random rng(now, phase, first + i);
        call_body(0, body, rng, item(i));
      });
    });
    end();
  }

  // body([rng]) on one member.
  template <class Body> WARPENV_FN void once(Body body, Line line = Line::here()) {
    each(1, [&](int, Random& rng) { call_body(0, body, rng); }, line);
  }

  // A stream that gives every member the same draws, for use between phases.
  WARPENV_FN Random random(Line line = Line::here()) {
    if (WARPENV_DEBUG && inside) Site{""}.fail(NESTED_PHASE, 0, 0, line);
    return Random(now, ++phase, 0);
  }

  // Four words of the stream that an item of phase number `stream` would get. It starts no phase.
  WARPENV_FN Words random_block(uint32_t stream, uint32_t item, uint32_t number) const {
    return Random(now, stream, item).block(number);
  }

  // Reductions are phases too. Every member gets the result, which is summed in a fixed order.
  template <class Range, class Term> WARPENV_FN auto sum(Range range, Term term, Line line = Line::here()) {
    return reduce(range, zero(range, term), term, value_only(), [](auto a, auto b) { return a + b; }, line);
  }
  template <class Range, class Term> WARPENV_FN auto min(Range range, Term term, Line line = Line::here()) {
    return reduce(range, highest(zero(range, term)), term, value_only(), [](auto a, auto b) { return b < a ? b : a; }, line);
  }
  template <class Range, class Term> WARPENV_FN auto max(Range range, Term term, Line line = Line::here()) {
    return reduce(range, lowest(zero(range, term)), term, value_only(), [](auto a, auto b) { return b > a ? b : a; }, line);
  }
  template <class Range, class Term> WARPENV_FN bool any(Range range, Term term, Line line = Line::here()) {
    return reduce(range, 0, term, [](auto value, int) { return value ? 1 : 0; }, [](int a, int b) { return a | b; }, line);
  }
  // The lowest index among the least terms, or among the greatest; −1 for an empty range.
  template <class Range, class Term> WARPENV_FN int argmin(Range range, Term term, Line line = Line::here()) {
    return first_best(range, highest(zero(range, term)), term, [](auto a, auto b) { return a < b; }, line);
  }
  template <class Range, class Term> WARPENV_FN int argmax(Range range, Term term, Line line = Line::here()) {
    return first_best(range, lowest(zero(range, term)), term, [](auto a, auto b) { return a > b; }, line);
  }
  // The terms joined by `join(a, b)`, which must not care about their order.
  template <class Range, class T, class Term, class Join>
  WARPENV_FN T fold(Range range, T identity, Term term, Join join, Line line = Line::here()) {
    return reduce(range, identity, term, value_only(), join, line);
  }

 private:
  struct value_only {
    template <class T> WARPENV_FN T operator()(T value, int) const { return value; }
  };

  // Zero in the type that the terms add up to.
  template <class Range, class Term> static WARPENV_FN auto zero(Range range, Term term) {
    return decltype(call_body(0, term, *(Random*)nullptr, as_range(range)._any_item()) + 0)();
  }

  template <class Range, class T, class Term, class Beats>
  WARPENV_FN int first_best(Range range, T worst, Term term, Beats beats, Line line) {
    auto rank = [](T value, int index) { return Ranked<T>{value, uint32_t(index)}; };
    auto better = [=](Ranked<T> a, Ranked<T> b) {
      bool second = beats(b.value, a.value) | ((b.value == a.value) & (b.index < a.index));
      return Ranked<T>{second ? b.value : a.value, second ? b.index : a.index};
    };
    return reduce(range, rank(worst, -1), term, rank, better, line).index;
  }

  template <class Range, class T, class Term, class Wrap, class Join>
  WARPENV_FN T reduce(Range range, T identity, Term term, Wrap wrap, Join join, Line line) {
    begin(line);
    T total = identity;
    as_range(range)._spans([&](int count, int first, auto item) {
      auto wrapped = [&](int i) -> T {
        Random rng(now, phase, first + i);
        return wrap(call_body(0, term, rng, item(i)), first + i);
      };
      total = join(total, Members::reduce(count, identity, wrapped, join));
    });
    end();
    return total;
  }

  WARPENV_FN void begin(Line line) {
    if (WARPENV_DEBUG && inside) Site{""}.fail(NESTED_PHASE, 0, 0, line);
    ++phase, ++inside;
    faults::begin_phase();
    Members::barrier();  // members may still be reading, between phases, what this phase writes
  }
  WARPENV_FN void end() {
    --inside;
    Members::barrier();  // what the phase wrote is now visible to all
  }

  const Moment now;
  const bool reversed;  // a debug build can run items last to first, to expose races
  uint32_t phase = 0;
  int inside = 0;
};

}  // namespace warpenv
