// Attention over sentences packed end to end. The contract is in mmtk/ops/packed_attention.py.
#pragma once

#include "attention/heads.h"

namespace mmtk::packed {

// A value is stored `hidden_size` elements after its key. Each gradient has the layout of its tensor.
struct Params {
  Dtype dtype;
  const void *queries, *keys;
  const int32_t *query_cu_seqlens, *key_cu_seqlens;  // [sentence_count + 1]
  void* output;                                      // [query_rows, hidden_size]
  float* logsumexp;                                  // [query_rows, num_heads]: the log of each softmax denominator
  const void* grad_output;
  void *grad_query_data, *grad_key_data;
  int64_t query_rows, key_rows, query_stride, key_stride, sentence_count;
  int hidden_size, num_heads;
  bool causal;
};

// Index `sentence_count` is the padding after the last sentence: it attends to nothing, so its results are zeros.
struct Sentence {
  int64_t first_query, first_key;
  int queries, keys;
  bool is_padding, causal;

  MMTK_HOST_DEVICE Sentence(const Params& params, int64_t index)
      : is_padding(index == params.sentence_count), causal(params.causal) {
    first_query = clamp<int64_t>(params.query_cu_seqlens[index], 0, params.query_rows);
    first_key = clamp<int64_t>(params.key_cu_seqlens[index], 0, params.key_rows);
    const int64_t query_end = is_padding ? params.query_rows : params.query_cu_seqlens[index + 1];
    const int64_t key_end = is_padding ? params.key_rows : params.key_cu_seqlens[index + 1];
    queries = clamp(query_end, first_query, params.query_rows) - first_query;
    keys = clamp(key_end, first_key, params.key_rows) - first_key;
  }

  MMTK_HOST_DEVICE int count_visible_keys(int query) const {
    return is_padding ? 0 : causal ? min(query + 1, keys) : keys;
  }
  MMTK_HOST_DEVICE int get_first_attending_query(int key) const {
    return is_padding ? queries : causal ? min(key, queries) : 0;
  }
};

void launch_forward(const Params& params, Stream stream);
void launch_backward(const Params& params, Stream stream);

}  // namespace mmtk::packed
