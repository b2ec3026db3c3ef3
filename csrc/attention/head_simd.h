// One head's slice of a row, held in registers: the two matrix products of CPU attention.
#pragma once

#include "attention/heads.h"
#include "common/simd.h"

namespace mmtk {

inline int round_up_to_lanes(int count) { return ceil_div(count, kLanes) * kLanes; }

// Overwrites `count` scores with exp(score - row_max), zero-padded to a multiple of kLanes.
// This is a long dependency chain, so callers compute many consecutively to overlap the latencies.
struct Softmax {
  float row_max, row_sum;

  Softmax() = default;

  MMTK_INLINE Softmax(float* scores, int count) {
    Vec lane_max = splat(-INFINITY), lane_sum = {};
    for (int j = 0; j < count; j += kLanes) {
      lane_max = max(lane_max, mask_lanes(load(scores + j), count - j, -INFINITY));
    }
    row_max = max_lanes(lane_max);
    for (int j = 0; j < count; j += kLanes) {
      const Vec weights = mask_lanes(exp(load(scores + j) - row_max), count - j, 0);
      store(scores + j, weights);
      lane_sum += weights;
    }
    row_sum = sum_lanes(lane_sum);
  }

  // 1 / row_sum, or 0 if there are no keys, so that the output is zero.
  float get_normalizer() const { return row_sum ? 1 / row_sum : 0; }
};

// FixedHeadDim is 0 for a head_dim that has no specialization.
template <int FixedHeadDim>
class Head {
 public:
  explicit Head(int head_dim) : head_dim_(FixedHeadDim ? FixedHeadDim : head_dim) {}

  // scores[j] = scale * (query . get_row(j)), for j below round_up_to_lanes(count).
  template <class T, class GetRow>
  MMTK_INLINE void dot_rows(const T* query, float scale, int count, GetRow get_row, float* scores) const {
    Vec scaled_query[kVectors];
    for (int v = 0; v < kVectors; ++v) scaled_query[v] = load(query + v * kLanes, count_lanes(v)) * scale;
    for (int first = 0; first < count; first += kLanes) {
      store(scores + first, sum_vectors([&](int lane) {
              const auto* row = get_row(first + lane);
              Vec product = {};
              for (int v = 0; v < kVectors; ++v) product += scaled_query[v] * load(row + v * kLanes, count_lanes(v));
              return product;
            }));
    }
  }

  // output = scale * the sum of weights[j * stride] * get_row(j), for j below `count`.
  template <class T, class GetRow>
  MMTK_INLINE void accumulate_rows(const float* weights, int64_t stride, float scale, int count, GetRow get_row,
                                   T* output) const {
    Vec accumulator[kVectors] = {};
    for (int j = 0; j < count; ++j) {
      const auto* row = get_row(j);
      for (int v = 0; v < kVectors; ++v) accumulator[v] += weights[j * stride] * load(row + v * kLanes, count_lanes(v));
    }
    for (int v = 0; v < kVectors; ++v) store(output + v * kLanes, accumulator[v] * scale, count_lanes(v));
  }

  float get_scale() const { return 1 / std::sqrt(static_cast<float>(FixedHeadDim ? FixedHeadDim : head_dim_)); }

 private:
  static constexpr int kVectors = (FixedHeadDim ? FixedHeadDim : kMaxHeadDim) / kLanes;
  MMTK_INLINE int count_lanes(int v) const { return FixedHeadDim ? kLanes : clamp(head_dim_ - v * kLanes, 0, kLanes); }
  int head_dim_;
};

template <class Body>
void dispatch_head_dim(int head_dim, Body body) {
  head_dim == 32 ? body(Head<32>(head_dim)) : head_dim == 64 ? body(Head<64>(head_dim)) : body(Head<0>(head_dim));
}

}  // namespace mmtk
