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
WARPENV_FN int lowest_bit(uint32_t bits) { return (__float_as_int(float(int(bits & (0u - bits)))) >> 23 & 255) - 127; }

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

// The masks of an actuator with several branches.
template <int MostChoices, int... Sizes> struct BranchMasks {
  Cursor<uint32_t> _words;

  WARPENV_FN BranchMask<MostChoices> operator[](Index branch) const {
    int b = 0, word = 0, size = 0;
    if (_words.site.in_range(branch, sizeof...(Sizes)))
      ((word += b < branch.value ? words_for(Sizes) : 0, size = b == branch.value ? Sizes : size, ++b), ...);
    return {_words.from(word), size};
  }
};

// A group's branch: its place among the branches, the joined choices and the mask's words.
template <int Number, int Size, int Start, int Word> struct Branch {
  static constexpr int number = Number, size = Size, start = Start, word = Word, words = words_for(Size);

  // `mask` is the agent's words, from its first branch on.
  static WARPENV_FN int count_allowed(Cursor<uint32_t> mask) {
    int count = 0;
    for (int w = 0; w < words; ++w) count += __popc(mask[Word + w]);
    return count;
  }

  // `choice` if it is allowed, else the first that is, or 0 if there is none.
  static WARPENV_FN int legalise(Cursor<uint32_t> mask, int choice) {
    uint32_t bits = mask[Word + (words > 1 ? choice / 32 : 0)];
    if constexpr (words == 1) {
      int first = bits ? lowest_bit(bits) : 0;
      return bits >> choice & 1 ? choice : first;
    } else {
      if (bits >> (choice & 31) & 1) return choice;
      for (int w = 0; w < words; ++w)
        if (mask[Word + w]) return 32 * w + lowest_bit(mask[Word + w]);
      return 0;
    }
  }

  // The allowed choice that has `rank` allowed ones before it.
  static WARPENV_FN int nth_allowed(Cursor<uint32_t> mask, int rank) {
    int w = 0;
    for (; w < words - 1 && rank >= __popc(mask[Word + w]); ++w) rank -= __popc(mask[Word + w]);
    uint32_t bits = mask[Word + w];
    int choice = 32 * w;
    WARPENV_UNROLL
    for (int bit = 0; bit < (Size < 32 ? Size : 32) - 1; ++bit) rank -= bits >> bit & 1, choice += rank >= 0;
    return min(choice, Size - 1);
  }
};

}  // namespace warpenv
