// How COVID remembers each state's stringency level on past days.
//
// Levels are kept four days to a word, so that every array of a phase is 32 bits wide and a CPU vectorises it.
// Word w holds days 4w + 1 to 4w + 4. `history` is a ring of the latest words; `past_levels` ends at day 0.
#pragma once

constexpr int DAYS_PER_WORD = 4, BITS_PER_LEVEL = 8;
constexpr uint32_t LEVEL_MASK = (1 << BITS_PER_LEVEL) - 1;
constexpr int PAST_WORDS = decltype(Env::past_levels)::size;
// Only a simulator made for episodes longer than the unemployment window has a ring that spans the window.
constexpr bool REMEMBERS_WINDOW = DAYS_PER_WORD * (history_words - 1) > window;

// A shift and a mask divide by four rounding down, which the days before day 1 need and `/` and `%` do not do.
__device__ int word_of(int day) { return (day - 1) >> 2; }
__device__ int shift_of(int day) { return ((day - 1) & 3) * BITS_PER_LEVEL; }
__device__ int ring_slot(int word) { return unsigned(word + history_words) % history_words; }

// Every state's level on one day.
template <class Words> struct DailyLevels {
  Words words;  // one for each state
  int shift;

  __device__ int operator[](int state) const { return (words[state] >> shift) & int(LEVEL_MASK); }
  __device__ void set(int state, int level) const {
    words[state] = (words[state] & ~(LEVEL_MASK << shift)) | (level << shift);
  }
};
template <class Words> __device__ DailyLevels<Words> day_in(Words words, int day) { return {words, shift_of(day)}; }

// The levels on a day that the ring still holds: from `delay` days ago until today.
__device__ auto levels_on(const Env& env, int day) { return day_in(env.history[ring_slot(word_of(day))], day); }

// The levels on a day at the far end of the unemployment window.
__device__ auto levels_long_ago(const Env& env, int day) {
  if constexpr (REMEMBERS_WINDOW) return levels_on(env, day);
  else return day_in(env.past_levels[PAST_WORDS + min(word_of(day), -1)], day);
}

// Fills the ring with the recorded levels up to day 0.
__device__ void start_history(Env& env, Team& team) {
  for (int word = -history_words; word < 0; ++word) {
    const auto recorded = env.past_levels[max(PAST_WORDS + word, 0)];
    team.each(env.states.size, [&](int i) { env.history[ring_slot(word)][i] = recorded[i]; });
  }
}
