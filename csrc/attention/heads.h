// The head dimensions that the attention kernels support.
#pragma once

#include "common/kernel.h"

namespace mmtk {

constexpr int kMaxHeadDim = 64;
constexpr const char* kHeadDimMessage = "expected a head_dim that is a multiple of 8, at most 64, got ";

inline bool supports_head_dim(int64_t hidden_size, int64_t num_heads) {
  return num_heads > 0 && hidden_size > 0 && hidden_size % (8 * num_heads) == 0 &&
         hidden_size / num_heads <= kMaxHeadDim;
}

}  // namespace mmtk
