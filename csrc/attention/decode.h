// Attention for one decoding step. The contract is in mmtk/ops/decode_attention.py.
#pragma once

#include "attention/heads.h"

namespace mmtk::decode {

// Self-attention over the KV cache if `cache_indirection` is set, else cross-attention over `encoder_ranges`.
struct Params {
  Dtype dtype;
  const void* queries;         // [rows, hidden_size]; in self-attention [rows, 3 * hidden_size]: query, key, value
  void* key_values;            // [key_count, 2 * hidden_size]; the KV cache is [max_steps, slot_count, 2 * hidden_size]
  void* output;                // [rows, hidden_size]
  int32_t* cache_indirection;  // [rows, max_steps]
  const int64_t* position;
  const int32_t* encoder_ranges;  // [rows / beams_per_sentence, 2]
  int64_t rows, key_count, slot_count;
  int max_steps, hidden_size, num_heads, beams_per_sentence;
};

// Locates the keys of one row. Indices are clamped, so invalid ones cannot cause an out-of-bounds access.
template <class T>
class KeyAccessor {
 public:
  MMTK_HOST_DEVICE KeyAccessor(const Params& params, int64_t row) : params_(params), row_(row) {
    if (params.cache_indirection) {
      count_ = clamp<int64_t>(*params.position, 0, params.max_steps - 1) + 1;
    } else {
      const int32_t* range = params.encoder_ranges + 2 * (static_cast<uint32_t>(row) / params.beams_per_sentence);
      first_ = clamp<int64_t>(range[0], 0, params.key_count);
      count_ = clamp<int64_t>(range[1], first_, params.key_count) - first_;
    }
  }

  MMTK_HOST_DEVICE int size() const { return count_; }

  MMTK_HOST_DEVICE const T* get_query() const {
    return static_cast<const T*>(params_.queries) + row_ * params_.hidden_size * (params_.cache_indirection ? 3 : 1);
  }

  // Key j, followed by its value. The current step's is read from the input, so threads need no synchronization.
  MMTK_HOST_DEVICE const T* at(int j) const {
    if (!params_.cache_indirection) return get_kv_row(first_ + j);
    if (j == count_ - 1) return get_query() + params_.hidden_size;
    return get_kv_row(j * params_.slot_count + clamp<int64_t>(params_.cache_indirection[row_ * params_.max_steps + j],
                                                              0, params_.slot_count - 1));
  }

  // Row r stores the current key and value in slot r, and records that slot in `cache_indirection`.
  MMTK_HOST_DEVICE T* get_current_slot() const { return get_kv_row((count_ - 1) * params_.slot_count + row_); }
  MMTK_HOST_DEVICE void record_current_slot() const {
    params_.cache_indirection[row_ * params_.max_steps + count_ - 1] = row_;
  }

 private:
  MMTK_HOST_DEVICE T* get_kv_row(int64_t index) const {
    return static_cast<T*>(params_.key_values) + index * 2 * params_.hidden_size;
  }

  const Params& params_;
  int64_t row_, first_ = 0;
  int count_;
};

void launch(const Params& params, Stream stream);

}  // namespace mmtk::decode
