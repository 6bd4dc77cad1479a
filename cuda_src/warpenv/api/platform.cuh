// What the host's compiler lacks of CUDA C++, and the few operations that differ between the back ends.
#pragma once
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>

#ifndef __CUDACC__
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline __attribute__((always_inline))
#define WARPENV_COLD __attribute__((noinline, cold))
#define WARPENV_UNROLL _Pragma("GCC unroll 32")
#define WARPENV_NO_UNROLL _Pragma("GCC unroll 1")

template <class A, class B> inline auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> inline auto max(A a, B b) { return b > a ? b : a; }
inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
template <class T> inline T __ldg(const T* address) { return *address; }
inline int atomicCAS(int* address, int expected, int value) {
  return __sync_val_compare_and_swap(address, expected, value);
}
inline void __threadfence_system() { __sync_synchronize(); }

struct float2 { float x, y; };
struct int2 { int x, y; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline int2 make_int2(int x, int y) { return {x, y}; }
#else
#define WARPENV_COLD __noinline__
#define WARPENV_UNROLL _Pragma("unroll")
#define WARPENV_NO_UNROLL _Pragma("unroll 1")
#endif

#define WARPENV_FN __device__ __forceinline__

#include "warpenv/api/math.cuh"

namespace warpenv {

// Replicas with few agents get one thread each and lie side by side in memory, so that both a warp and a
// CPU vector work across replicas.
constexpr bool NARROW = WARPENV_TEAM_SIZE == 1;
constexpr bool CONCURRENT_TEAM = WARPENV_GPU && !NARROW;

template <class T, class Low, class High> WARPENV_FN T clamp(T x, Low low, High high) {
  return x < T(low) ? T(low) : x > T(high) ? T(high) : x;
}

// Safe when several items of one phase name the same target. Each returns the value that it found.
#if WARPENV_GPU && WARPENV_TEAM_SIZE > 1
WARPENV_FN int atomic_add(int& target, int value) { return atomicAdd(&target, value); }
WARPENV_FN int atomic_min(int& target, int value) { return atomicMin(&target, value); }
WARPENV_FN int atomic_max(int& target, int value) { return atomicMax(&target, value); }
#else
template <class Update> WARPENV_FN int update_in_order(int& target, Update update) {
  // Lanes of one vector could collide, and volatile keeps the phase scalar. A narrow team's lanes cannot.
  int found;
  if constexpr (NARROW) found = target;
  else found = *(volatile int*)&target;
  target = update(found);
  return found;
}
WARPENV_FN int atomic_add(int& target, int value) { return update_in_order(target, [=](int x) { return x + value; }); }
WARPENV_FN int atomic_min(int& target, int value) { return update_in_order(target, [=](int x) { return min(x, value); }); }
WARPENV_FN int atomic_max(int& target, int value) { return update_in_order(target, [=](int x) { return max(x, value); }); }
#endif

}  // namespace warpenv
