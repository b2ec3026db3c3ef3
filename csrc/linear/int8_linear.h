// A product with prepacked 8-bit weights, on the CPU. The contract is in mmtk/ops/int8_linear.py.
#pragma once

#include "common/kernel.h"

namespace mmtk::int8 {

constexpr int kPanelSize = 64;  // output columns that are packed together
constexpr int kQuadSize = 4;    // input columns that one instruction sums

struct Params {
  Dtype dtype;
  const void* inputs;     // [rows, in_features]
  const int8_t* weights;  // [panels, quads, kPanelSize, kQuadSize]
  const float* scales;    // [panels * kPanelSize]
  const int32_t* sums;    // [panels * kPanelSize]: the sum of each output feature's weights
  void* output;           // [rows, out_features]
  int64_t rows, out_features;
  int in_features, quads;
  bool relu;
};

void launch(const Params& params);

}  // namespace mmtk::int8
