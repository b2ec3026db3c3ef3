#include "attention/decode.h"
#include "attention/head_simd.h"

namespace mmtk::decode {

template <class T>
MMTK_INLINE void collect_key_rows(const KeyAccessor<T>& keys, std::vector<const T*>& rows) {
  rows.resize(round_up_to_lanes(keys.size()));
  for (int j = 0; j < static_cast<int>(rows.size()); ++j) rows[j] = j < keys.size() ? keys.at(j) : rows[j - 1];
}

// A batch's keys exceed the L1 and L2 caches, and the hardware prefetcher cannot predict their addresses. Prefetches
// are interleaved with the arithmetic, since a burst would stall.
template <class T>
MMTK_INLINE void prefetch_rows(const std::vector<const T*>& rows, int channel, int channels) {
  for (const T* row : rows) {
    for (int i = 0; i < channels; i += 64 / sizeof(T)) __builtin_prefetch(row + channel + i, 0, 2);
  }
}

template <class T, class HeadType>
void attend_rows(const Params params, const HeadType head, int64_t begin, int64_t end) {
  const int hidden_size = params.hidden_size, head_dim = hidden_size / params.num_heads;
  ScratchBuffer scratch;
  std::vector<Softmax> softmaxes(params.num_heads);
  std::vector<const T*> key_rows, next_key_rows, rows_to_prefetch;
  collect_key_rows(KeyAccessor<T>(params, begin), next_key_rows);
  for (int64_t row = begin; row < end; ++row) {
    key_rows.swap(next_key_rows);
    collect_key_rows(KeyAccessor<T>(params, min(row + 1, end - 1)), next_key_rows);
    rows_to_prefetch.clear();  // beams share most of their keys
    for (size_t j = 0; j < next_key_rows.size(); ++j) {
      const bool is_shared = j < key_rows.size() && next_key_rows[j] == key_rows[j];
      if (!is_shared && (j == 0 || next_key_rows[j] != next_key_rows[j - 1]))
        rows_to_prefetch.push_back(next_key_rows[j]);
    }
    const KeyAccessor<T> keys(params, row);
    const int count = keys.size(), stride = round_up_to_lanes(count);
    const auto make_row_getter = [rows = key_rows.data()](int channel) {
      return [=](int j) { return rows[j] + channel; };
    };
    float* scores = scratch.reserve(params.num_heads * stride);
    T* output = static_cast<T*>(params.output) + row * hidden_size;
    for (int h = 0; h < params.num_heads; ++h) {
      prefetch_rows(rows_to_prefetch, h * head_dim, head_dim);
      head.dot_rows(keys.get_query() + h * head_dim, head.get_scale(), count, make_row_getter(h * head_dim),
                    scores + h * stride);
    }
    for (int h = 0; h < params.num_heads; ++h) softmaxes[h] = Softmax(scores + h * stride, count);
    for (int h = 0; h < params.num_heads; ++h) {
      prefetch_rows(rows_to_prefetch, hidden_size + h * head_dim, head_dim);
      head.accumulate_rows(scores + h * stride, 1, softmaxes[h].get_normalizer(), count,
                           make_row_getter(hidden_size + h * head_dim), output + h * head_dim);
    }
    if (params.cache_indirection) {
      std::memcpy(keys.get_current_slot(), key_rows[count - 1], 2 * hidden_size * sizeof(T));
      keys.record_current_slot();
    }
  }
}

void launch(const Params& params, Stream) {
  constexpr int kTypicalKeys = 8;
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_head_dim(params.hidden_size / params.num_heads, [&](auto head) {
      parallel_for(params.rows, kTypicalKeys * params.hidden_size,
                   [&](int64_t begin, int64_t end) { attend_rows<decltype(type)>(params, head, begin, end); });
    });
  });
}

}  // namespace mmtk::decode
