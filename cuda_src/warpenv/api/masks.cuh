// Action masks, held as bits: each branch starts a 32-bit word, and a set bit allows its choice.
#pragma once
#include "warpenv/api/views.cuh"

namespace warpenv {

constexpr __host__ __device__ int words_for(int choices) { return (choices + 31) / 32; }

// The bits of word `word` that stand for choices.
WARPENV_FN uint32_t every_choice(int choices, int word) {
  return choices - 32 * word >= 32 ? ~0u : (1u << (choices - 32 * word)) - 1;
}

// By the exponent of a float, because a CPU has no vector instruction for it.
WARPENV_FN int lowest_bit(uint32_t bits) {
  const uint32_t lowest = bits & (0u - bits);
  const int biased_exponent = (__float_as_int(float(int(lowest))) >> 23) & 255;
  return biased_exponent - 127;
}

// One agent's mask for one branch. Every choice starts allowed, and none outside the branch can be reached.
template <int MostChoices> struct BranchMask {
  static constexpr bool ONE_WORD = MostChoices <= 32;
  Cursor<uint32_t> _words;
  int size;

  WARPENV_FN void set(Index choice, bool allowed) const {
    if (!_words.site.in_range(choice, size)) return;
    uint32_t &word = _words[ONE_WORD ? 0 : choice.value / 32], bit = 1u << (choice.value & 31);
    // Items of one phase may write different choices of one word.
#if WARPENV_GPU && WARPENV_TEAM_SIZE > 1
    allowed ? atomicOr(&word, bit) : atomicAnd(&word, ~bit);
#elif WARPENV_GPU
    word = allowed ? word | bit : word & ~bit;
#else
    // Volatile keeps such a phase scalar. Lanes that all name one choice cannot undo each other's work.
    uint32_t found;
    if (NARROW || __builtin_constant_p(choice.value)) found = word;
    else found = *(volatile uint32_t*)&word;
    word = allowed ? found | bit : found & ~bit;
#endif
  }
  WARPENV_FN void allow(Index choice) const { set(choice, true); }
  WARPENV_FN void forbid(Index choice) const { set(choice, false); }

  WARPENV_FN void forbid_all() const {
    for (int word = 0; word < (ONE_WORD ? size > 0 : words_for(size)); ++word) _words[word] = 0;
  }
  WARPENV_FN void allow_only(Index choice) const {
    if (!_words.site.in_range(choice, size)) return;
    if (!ONE_WORD) forbid_all();
    _words[ONE_WORD ? 0 : choice.value / 32] = 1u << (choice.value & 31);
  }
};

// One of a group's branches. `MostChoices` bounds its size at compile time.
template <int MostChoices> struct Branch {
  static constexpr bool ONE_WORD = MostChoices <= 32;
  int number, size;
  int start, word;  // its place among an agent's joined choices, and among the words of its mask

  WARPENV_FN int words() const { return ONE_WORD ? 1 : words_for(size); }

  // In these, `mask` is the agent's words, from its first branch on.
  WARPENV_FN int count_allowed(Cursor<uint32_t> mask) const {
    int count = 0;
    for (int w = 0; w < words(); ++w) count += __popc(mask[word + w]);
    return count;
  }

  WARPENV_FN bool allows_some(Cursor<uint32_t> mask) const {
    uint32_t bits = 0;
    for (int w = 0; w < words(); ++w) bits |= mask[word + w];
    return bits != 0;
  }

  // `choice` if it is allowed, else the first that is, or 0 if there is none.
  WARPENV_FN int legalise(Cursor<uint32_t> mask, int choice) const {
    const uint32_t bits = mask[word + (ONE_WORD ? 0 : choice / 32)];
    if constexpr (ONE_WORD) {
      const int first = bits ? lowest_bit(bits) : 0;
      return (bits >> choice) & 1 ? choice : first;
    } else {
      if ((bits >> (choice & 31)) & 1) return choice;
      for (int w = 0; w < words(); ++w)
        if (mask[word + w]) return 32 * w + lowest_bit(mask[word + w]);
      return 0;
    }
  }

  // The allowed choice that has `rank` allowed ones before it.
  WARPENV_FN int nth_allowed(Cursor<uint32_t> mask, int rank) const {
    int w = 0;
    for (; w < words() - 1 && rank >= __popc(mask[word + w]); ++w) rank -= __popc(mask[word + w]);
    const uint32_t bits = mask[word + w];
    int choice = 32 * w;
    WARPENV_UNROLL
    for (int bit = 0; bit < (ONE_WORD ? MostChoices : 32) - 1; ++bit) {
      rank -= (bits >> bit) & 1;
      choice += rank >= 0;
    }
    return min(choice, size - 1);
  }
};

// One agent's masks for an actuator with `Count` branches, which start at branch `First` of its group's `Actions`.
template <class Actions, int First, int Count> struct BranchMasks {
  Cursor<uint32_t> _words;

  WARPENV_FN auto operator[](Index number) const {
    const bool exists = _words.site.in_range(number, Count);
    const auto branch = Actions::branch(First + (exists ? number.value : 0));
    return BranchMask<Actions::most_choices>{_words.from(branch.word), exists ? branch.size : 0};
  }
};

// The bounds of one continuous action.
struct Range { float low, high; };

}  // namespace warpenv
