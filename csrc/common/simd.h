// SIMD vectors of the target instruction set's width, so that each CPU kernel is written once.
#pragma once

#if defined(__AVX2__)
// GCC 12's own AVX-512 headers trip these warnings.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#endif

#include <cstring>
#include <stdexcept>
#include <utility>
#include <vector>

#include "common/kernel.h"
#include "common/threads.h"

#define MMTK_INLINE inline __attribute__((always_inline))

namespace mmtk {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = int32_t __attribute__((vector_size(4 * kLanes)));
using BitsVec = uint32_t __attribute__((vector_size(4 * kLanes)));
using HalfBitsVec = uint16_t __attribute__((vector_size(2 * kLanes)));
using Lanes = std::make_integer_sequence<int, kLanes>;

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

// Calls body with a value of the dtype's C++ type.
template <class Body>
void dispatch_dtype(Dtype dtype, Body body) {
  if (dtype == Dtype::Float32) return body(float());
  if (dtype == Dtype::BFloat16) return body(BFloat16());
#if defined(__AVX2__)
  body(Float16());
#else
  throw std::runtime_error("mmtk: float16 on a CPU requires AVX2");
#endif
}

MMTK_INLINE Vec splat(float value) { return value - Vec{}; }

// Propagates a NaN in `b`. GCC compiles the ternary form to a compare and a blend.
MMTK_INLINE Vec max(Vec a, Vec b) {
#if defined(__AVX512F__)
  return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

template <int... I>
MMTK_INLINE IntVec get_lane_indices(std::integer_sequence<int, I...>) {
  return IntVec{I...};
}
MMTK_INLINE IntVec get_lane_indices() { return get_lane_indices(Lanes()); }

// The first `count` lanes of `value`, then `fill`.
MMTK_INLINE Vec mask_lanes(Vec value, int count, float fill) {
  return count >= kLanes ? value : get_lane_indices() < count ? value : splat(fill);
}

// Loads and stores touch only `count` values. Lanes beyond them load as zero.
MMTK_INLINE Vec load(const float* source, int count = kLanes) {
#if defined(__AVX512F__)
  if (count != kLanes) return _mm512_maskz_loadu_ps((1u << count) - 1, source);
#endif
  Vec value = {};
  std::memcpy(&value, source, 4 * count);
  return value;
}

MMTK_INLINE void store(float* destination, Vec value, int count = kLanes) {
#if defined(__AVX512F__)
  if (count != kLanes) return _mm512_mask_storeu_ps(destination, (1u << count) - 1, value);
#endif
  std::memcpy(destination, &value, 4 * count);
}

MMTK_INLINE HalfBitsVec load_halves(const void* source, int count) {
#if defined(__AVX512F__)
  if (count != kLanes) return HalfBitsVec(_mm256_maskz_loadu_epi16((1u << count) - 1, source));
#endif
  HalfBitsVec bits = {};
  std::memcpy(&bits, source, 2 * count);
  return bits;
}

MMTK_INLINE void store_halves(void* destination, HalfBitsVec bits, int count) {
#if defined(__AVX512F__)
  if (count != kLanes) return _mm256_mask_storeu_epi16(destination, (1u << count) - 1, __m256i(bits));
#endif
  std::memcpy(destination, &bits, 2 * count);
}

MMTK_INLINE Vec load(const BFloat16* source, int count = kLanes) {
#if defined(__AVX512F__)
  return Vec(BitsVec(_mm512_cvtepu16_epi32(__m256i(load_halves(source, count)))) << 16);
#else
  return Vec(__builtin_convertvector(load_halves(source, count), BitsVec) << 16);
#endif
}

MMTK_INLINE void store(BFloat16* destination, Vec value, int count = kLanes) {
  const BitsVec bits = BitsVec(value);
  const BitsVec nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const BitsVec rounded = value == value ? nearest_even : bits >> 16;
#if defined(__AVX512F__)
  store_halves(destination, HalfBitsVec(_mm512_cvtepi32_epi16(__m512i(rounded))), count);
#else
  store_halves(destination, __builtin_convertvector(rounded, HalfBitsVec), count);
#endif
}

#if defined(__AVX512F__)
MMTK_INLINE Vec load(const Float16* source, int count = kLanes) {
  return _mm512_cvtph_ps(__m256i(load_halves(source, count)));
}
MMTK_INLINE void store(Float16* destination, Vec value, int count = kLanes) {
  store_halves(destination, HalfBitsVec(_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)), count);
}
#elif defined(__AVX2__)
MMTK_INLINE Vec load(const Float16* source, int count = kLanes) {
  return _mm256_cvtph_ps(__m128i(load_halves(source, count)));
}
MMTK_INLINE void store(Float16* destination, Vec value, int count = kLanes) {
  store_halves(destination, HalfBitsVec(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)), count);
}
#endif

// Calls body(start, count) for each vector of [0, size). Once inlined, `count` is a constant in all but the last.
template <class Body>
MMTK_INLINE __attribute__((flatten)) void for_each_vector(int64_t size, Body body) {
  int64_t start = 0;
  for (; start + kLanes <= size; start += kLanes) body(start, kLanes);
  if (start < size) body(start, static_cast<int>(size - start) & (kLanes - 1));
}

template <int Distance, int... I>
MMTK_INLINE Vec swap_lanes(Vec value, std::integer_sequence<int, I...>) {
  return __builtin_shuffle(value, IntVec{(I ^ Distance)...});
}

template <int Distance = kLanes / 2>
MMTK_INLINE float sum_lanes(Vec value) {
  if constexpr (Distance == 0)
    return value[0];
  else
    return sum_lanes<Distance / 2>(value + swap_lanes<Distance>(value, Lanes()));
}

template <int Distance = kLanes / 2>
MMTK_INLINE float max_lanes(Vec value) {
  if constexpr (Distance == 0)
    return value[0];
  else
    return max_lanes<Distance / 2>(max(value, swap_lanes<Distance>(value, Lanes())));
}

// In each run of 2 * Distance lanes, the second half of `a` and the first half of `b` are exchanged.
template <int Distance, int... I>
MMTK_INLINE void exchange_halves(Vec& a, Vec& b, std::integer_sequence<int, I...>) {
  const Vec first_halves = __builtin_shuffle(a, b, IntVec{(I & Distance ? kLanes + I - Distance : I)...});
  b = __builtin_shuffle(a, b, IntVec{(I & Distance ? kLanes + I : I + Distance)...});
  a = first_halves;
}

template <int Distance>
MMTK_INLINE Vec add_halves(Vec a, Vec b) {
  exchange_halves<Distance>(a, b, Lanes());
  return a + b;
}

template <int Distance = 1>
MMTK_INLINE void transpose(Vec (&rows)[kLanes]) {
  if constexpr (Distance < kLanes) {
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) {
      if (!(row & Distance)) exchange_halves<Distance>(rows[row], rows[row | Distance], Lanes());
    }
    transpose<2 * Distance>(rows);
  }
}

// Lane i of the result is sum_lanes(get_vector(i)), at a quarter of the cost of separate reductions.
template <int Distance = 1, int First = 0, class GetVector>
MMTK_INLINE __attribute__((flatten)) Vec sum_vectors(const GetVector& get_vector) {
  if constexpr (Distance == kLanes)
    return get_vector(First);
  else
    return add_halves<Distance>(sum_vectors<2 * Distance, First>(get_vector),
                                sum_vectors<2 * Distance, First + Distance>(get_vector));
}

// Bit i is set if lane i exceeds `threshold`.
MMTK_INLINE unsigned get_mask_above(Vec value, float threshold) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(value, splat(threshold), _CMP_GT_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Vec(value > threshold));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= unsigned{value[lane] > threshold} << lane;
  return bits;
#endif
}

// Adding this leaves a float's nearest integer in its low bits.
constexpr float kRoundingBias = 12582912.0f;

// e^x for x up to about 0, with a relative error below 4e-7. The exponent is clamped so that results and their
// products are never denormal, which is slow.
MMTK_INLINE Vec exp(Vec x) {
  const Vec power = max(splat(-80.0f), x * 1.44269504f);
#if defined(__AVX512F__)
  const Vec fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEAREST_INT);
#else
  const Vec fraction = power - ((power + kRoundingBias) - kRoundingBias);
#endif
  Vec result = splat(1.32764720e-3f);
  for (const float term : {9.67554133e-3f, 5.55071327e-2f, 2.40221197e-1f, 6.93146967e-1f, 1.00000007f}) {
    result = result * fraction + term;
  }
#if defined(__AVX512F__)
  return _mm512_scalef_ps(result, power - fraction);
#else
  return result * Vec((BitsVec(power + kRoundingBias) + 127) << 23);
#endif
}

template <class T>
MMTK_INLINE float reduce_max(const T* values, int64_t size) {
  Vec maxima[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};
  int64_t offset = 0;
  for (; offset + 4 * kLanes <= size; offset += 4 * kLanes) {
    for (int i = 0; i < 4; ++i) maxima[i] = max(maxima[i], load(values + offset + i * kLanes));
  }
  for_each_vector(size - offset, [&](int64_t i, int count) {
    maxima[0] = max(maxima[0], mask_lanes(load(values + offset + i, count), count, -INFINITY));
  });
  return max_lanes(max(max(maxima[0], maxima[1]), max(maxima[2], maxima[3])));
}

// A vector-aligned float buffer, padded so that the last vector can be accessed in full.
class ScratchBuffer {
 public:
  float* reserve(int64_t size) {
    if (static_cast<int64_t>(vectors_.size()) <= size / kLanes) vectors_.resize(size / kLanes + 1);
    return reinterpret_cast<float*>(vectors_.data());
  }

 private:
  std::vector<Vec> vectors_;
};

}  // namespace mmtk
