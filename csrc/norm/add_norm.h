// Dropout, the residual sum and layer norm in one pass. The contract is in mmtk/ops/add_norm.py.
#pragma once

#include "common/kernel.h"

namespace mmtk::add_norm {

constexpr float kEpsilon = 1e-5f;
constexpr int kRowsPerChunk = 16;  // rows per partial sum of grad_weight and grad_bias

// Activations are [rows, hidden_size]. `branch`, `normalized` and their gradients are of `dtype`.
struct Params {
  Dtype dtype;
  const void* branch;
  const float *residual, *weight, *bias;  // `residual` may be null
  float* sum;
  void* normalized;
  const void* grad_normalized;
  const float* grad_sum;  // may be null
  void* grad_branch;
  float *grad_residual, *partial_sums;  // [ceil(rows / kRowsPerChunk), 2, hidden_size]
  const int64_t* seed;                  // null for no dropout
  float dropout;
  int64_t rows;
  int hidden_size;
};

// The mask is a hash of the seed and the position, so it is not stored for the backward pass.
class Dropout {
 public:
  MMTK_HOST_DEVICE explicit Dropout(const Params& params)
      : seed_(params.seed ? *params.seed : 0),
        threshold_(params.seed ? params.dropout * 4294967296.0 : 0),
        scale_(params.seed ? 1 / (1 - params.dropout) : 1) {}

  // Takes a position and a value, or a vector of each.
  template <class Position, class Value>
  MMTK_HOST_DEVICE Value operator()(Position position, Value value) const {
    if (threshold_ == 0) return value;
    Position bits = position * 0x9e3779b1u + static_cast<uint32_t>(seed_);
    bits = (bits ^ bits >> 16) * 0x85ebca6bu + static_cast<uint32_t>(seed_ >> 32);
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits >= threshold_ ? value * scale_ : Value{};
  }

 private:
  uint64_t seed_;
  uint32_t threshold_;
  float scale_;
};

void launch_forward(const Params& params, Stream stream);
void launch_backward(const Params& params, Stream stream);

}  // namespace mmtk::add_norm
