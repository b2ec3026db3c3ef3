#include "common/simd.h"
#include "linear/int8_linear.h"

namespace mmtk::int8 {

// Implementations of the int8 dot product that adds four input-weight products to each lane. Results are identical.
struct PlainDot {
  static constexpr int kRows = kLanes == 16 ? 4 : 2, kVectors = 4, kInputShift = 0;

  static MMTK_INLINE IntVec add(IntVec sum, IntVec inputs, IntVec weights) {
#if defined(__AVX512F__)
    const __m512i signed_weights =
        _mm512_mask_sub_epi8(__m512i(weights), _mm512_movepi8_mask(__m512i(inputs)), __m512i{}, __m512i(weights));
    return sum + IntVec(_mm512_madd_epi16(_mm512_maddubs_epi16(_mm512_abs_epi8(__m512i(inputs)), signed_weights),
                                          _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
    // maddubs requires one unsigned operand. Moving the sign to the weights, unlike an offset, cannot saturate.
    const __m256i signed_weights = _mm256_sign_epi8(__m256i(weights), __m256i(inputs));
    return sum + IntVec(_mm256_madd_epi16(_mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(inputs)), signed_weights),
                                          _mm256_set1_epi16(1)));
#else
    for (int shift = 0; shift < 32; shift += 8) {
      sum += (IntVec(BitsVec(inputs) << shift) >> 24) * (IntVec(BitsVec(weights) << shift) >> 24);
    }
    return sum;
#endif
  }
};

#if defined(__AVX512F__)
// Takes unsigned inputs, so they are shifted by 128 and the correction is subtracted from each sum.
struct VnniDot {
  static constexpr int kRows = 6, kVectors = 4, kInputShift = 128;

  static MMTK_INLINE IntVec add(IntVec sum, IntVec inputs, IntVec weights) {
    // As assembly, because only this instruction is chosen at run time.
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights));
    return sum;
  }
};
#endif

template <class T>
MMTK_INLINE IntVec load_ints(const T* source) {
  IntVec ints;
  std::memcpy(&ints, source, sizeof ints);
  return ints;
}

MMTK_INLINE void store_low_bytes(uint8_t* destination, IntVec ints) {
#if defined(__AVX512F__)
  const __m128i bytes = _mm512_cvtepi32_epi8(__m512i(ints));
#elif defined(__AVX2__)
  const __m256i packed_halves = _mm256_shuffle_epi8(__m256i(ints), _mm256_set1_epi32(0x0c080400));
  const __m128i bytes =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(packed_halves), _mm256_extracti128_si256(packed_halves, 1));
#else
  const auto bytes = __builtin_convertvector(ints, uint8_t __attribute__((vector_size(kLanes))));
#endif
  std::memcpy(destination, &bytes, kLanes);
}

// int8 rows [rows, stride] with per-row scales [rows], so that a row's result is independent of the batch.
struct QuantizedRows {
  uint8_t* bytes;
  float* scales;
  int64_t stride;
};

template <class T>
QuantizedRows quantize(const T* inputs, int rows, int in_features, int shift) {
  static thread_local ScratchBuffer byte_buffer, scale_buffer;
  // One cache line of padding keeps rows of 1,024 bytes from mapping to the same cache sets.
  const int64_t stride = ceil_div(in_features, 64) * 64 + 64;
  const QuantizedRows result = {reinterpret_cast<uint8_t*>(byte_buffer.reserve(rows * stride / 4)),
                                scale_buffer.reserve(rows), stride};
  // Compute all row maxima first: each is a long dependency chain, and those of different rows can overlap.
  for (int row = 0; row < rows; ++row) {
    const T* values = inputs + int64_t{row} * in_features;
    Vec max_abs = splat(1e-20f);
    for_each_vector(in_features, [&](int64_t i, int count) {
      max_abs = max(max_abs, Vec(BitsVec(load(values + i, count)) & 0x7fffffff));
    });
    result.scales[row] = max_lanes(max_abs);
  }
  for (int row = 0; row < rows; ++row) {
    const T* values = inputs + int64_t{row} * in_features;
    const float factor = 127 / result.scales[row];
    result.scales[row] /= 127;
    for_each_vector(in_features, [=, destination = result.bytes + row * stride](int64_t i, int count) {
      store_low_bytes(destination + i, IntVec(load(values + i, count) * factor + (kRoundingBias + shift)));
    });
  }
  return result;
}

// Rows x Dot::kVectors vectors of integer sums. Separate from the scaling, or GCC spills them inside the loop.
template <class Dot, int Rows>
__attribute__((noinline)) void sum_tile(const uint8_t* bytes, int64_t stride, const int8_t* weights, int quads,
                                        IntVec (*results)[Dot::kVectors]) {
  IntVec sums[Rows][Dot::kVectors] = {};
  const uint8_t* const end = bytes + quads * kQuadSize;
  do {
    IntVec quad_weights[Dot::kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < Dot::kVectors; ++v) quad_weights[v] = load_ints(weights + v * kLanes * kQuadSize);
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      int32_t quad;
      std::memcpy(&quad, bytes + r * stride, kQuadSize);
#pragma GCC unroll 8
      for (int v = 0; v < Dot::kVectors; ++v) sums[r][v] = Dot::add(sums[r][v], quad + IntVec{}, quad_weights[v]);
    }
    bytes += kQuadSize, weights += kPanelSize * kQuadSize;
  } while (bytes < end);
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < Dot::kVectors; ++v) results[r][v] = sums[r][v];
  }
}

template <class Dot, int Rows, class T>
MMTK_INLINE void multiply_tile(const Params& params, const QuantizedRows& inputs, int row, int64_t column, T* output) {
  const int64_t out_features = params.out_features;
  const int column_count = min<int64_t>(out_features - column, Dot::kVectors * kLanes);
  // The rows of a wide result lie too far apart for the hardware prefetcher.
  for (int r = 0; r < Rows; ++r) {
    for (int i = 0; i < Dot::kVectors * kLanes; i += 64 / sizeof(T))
      __builtin_prefetch(output + r * out_features + i, 1);
  }
  IntVec sums[Rows][Dot::kVectors];
  const int8_t* weights =
      params.weights + (column / kPanelSize * params.quads * kPanelSize + column % kPanelSize) * kQuadSize;
  sum_tile<Dot, Rows>(inputs.bytes + row * inputs.stride, inputs.stride, weights, params.quads, sums);

  const Vec lower_bound = splat(params.relu ? 0 : -INFINITY);
  const float *column_scales = params.scales + column, *row_scales = inputs.scales + row;
  const int32_t* column_sums = params.sums + column;
  for_each_vector(column_count, [&](int64_t i, int count) {
    const Vec scales = load(column_scales + i);
    const IntVec shift_correction = load_ints(column_sums + i) * Dot::kInputShift;
    for (int r = 0; r < Rows; ++r) {
      const Vec product = __builtin_convertvector(sums[r][i / kLanes] - shift_correction, Vec) * scales * row_scales[r];
      store(output + r * out_features + i, max(lower_bound, product), count);
    }
  });
}

template <class Dot, int Rows = Dot::kRows, class T>
MMTK_INLINE void multiply_rows(int rows, const Params& params, const QuantizedRows& inputs, int row, int64_t column,
                               T* output) {
  if (rows >= Rows) return multiply_tile<Dot, Rows>(params, inputs, row, column, output);
  if constexpr (Rows > 1) multiply_rows<Dot, Rows - 1>(rows, params, inputs, row, column, output);
}

// A block of rows stays in the L1 and L2 caches while the weights stream past it.
template <class Dot, class T>
void multiply(const Params& params, int64_t first_row, int64_t end_row, int64_t first_column, int64_t end_column) {
  constexpr int kRowsPerBlock = 96;
  for (int64_t first = first_row; first < end_row; first += kRowsPerBlock) {
    const int rows = min<int64_t>(kRowsPerBlock, end_row - first);
    const QuantizedRows inputs = quantize(static_cast<const T*>(params.inputs) + first * params.in_features, rows,
                                          params.in_features, Dot::kInputShift);
    for (int64_t column = first_column; column < end_column; column += Dot::kVectors * kLanes) {
      for (int row = 0; row < rows; row += Dot::kRows) {
        multiply_rows<Dot>(rows - row, params, inputs, row, column,
                           static_cast<T*>(params.output) + (first + row) * params.out_features + column);
      }
    }
  }
}

void launch(const Params& params) {
  auto run = multiply<PlainDot, float>;
  dispatch_dtype(params.dtype, [&](auto type) {
    run = multiply<PlainDot, decltype(type)>;
#if defined(__AVX512F__)
    if (__builtin_cpu_supports("avx512vnni")) run = multiply<VnniDot, decltype(type)>;
#endif
  });
  constexpr int kProductsPerCostUnit = 32, kMinRowsPerThread = 12;
  if (params.rows >= kMinRowsPerThread * get_thread_count()) {
    parallel_for(params.rows, params.in_features * params.out_features / kProductsPerCostUnit,
                 [&](int64_t begin, int64_t end) { run(params, begin, end, 0, params.out_features); });
  } else {  // with few rows, reading the weights dominates, so split the output features
    parallel_for(ceil_div<int64_t>(params.out_features, kPanelSize),
                 (params.rows + 4) * params.in_features * kPanelSize / kProductsPerCostUnit,
                 [&](int64_t begin, int64_t end) {
                   run(params, 0, params.rows, begin * kPanelSize, min(end * kPanelSize, params.out_features));
                 });
  }
}

}  // namespace mmtk::int8
