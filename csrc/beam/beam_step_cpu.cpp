#include "beam/beam_step.h"
#include "common/simd.h"

namespace mmtk::beam {

constexpr int kVectorsPerChunk = 4, kChunkSize = kVectorsPerChunk * kLanes;

// The top-k logits above `threshold`, in descending order. Ties go to the lower token id.
struct TopKBuffer {
  const Row& row;
  float threshold;
  int candidate_count = 0;

  void insert(int token, float logit) {
    if (!(logit > threshold) || !row.is_allowed(token)) return;
    int index = candidate_count < row.top_k ? candidate_count++ : candidate_count - 1;
    for (; index > 0 && row.candidates[index - 1].score < logit; --index)
      row.candidates[index] = row.candidates[index - 1];
    row.candidates[index] = {logit, token};
    if (candidate_count == row.top_k) threshold = row.candidates[candidate_count - 1].score;
  }
};

// Calls body(start, logits) for each chunk of kChunkSize logits of a row. Past its end the logits are minus infinity.
template <class T, class Body>
MMTK_INLINE __attribute__((flatten)) void for_each_chunk(const T* logits, int size, Body body) {
  Vec values[kVectorsPerChunk];
  int start = 0;
  for (; start + kChunkSize <= size; start += kChunkSize) {
    for (int v = 0; v < kVectorsPerChunk; ++v) values[v] = load(logits + start + v * kLanes);
    body(start, values);
  }
  if (start == size) return;
  for (int v = 0; v < kVectorsPerChunk; ++v) {
    const int count = clamp(size - start - v * kLanes, 0, kLanes);
    values[v] = mask_lanes(load(logits + start + v * kLanes, count), count, -INFINITY);
  }
  body(start, values);
}

// Returns the maximum of `values`, and replaces its occurrences with minus infinity.
MMTK_INLINE float pop_max(Vec (&values)[kVectorsPerChunk]) {
  const float row_max = max_lanes(max(max(values[0], values[1]), max(values[2], values[3])));
  for (Vec& value : values) value = value == row_max ? splat(-INFINITY) : value;
  return row_max;
}

// Fills `best`, and returns the sum of exp(logit - row_max).
template <class T>
float sum_and_select(const T* logits, int size, float row_max, TopKBuffer& best) {
  Vec row_sum = {};
  for_each_chunk(logits, size, [&](int start, const Vec(&values)[kVectorsPerChunk]) {
    row_sum +=
        (exp(values[0] - row_max) + exp(values[1] - row_max)) + (exp(values[2] - row_max) + exp(values[3] - row_max));
    if (__builtin_expect(!get_mask_above(max(max(values[0], values[1]), max(values[2], values[3])), best.threshold), 1))
      return;
    for (int v = 0; v < kVectorsPerChunk; ++v) {
      for (unsigned lanes = get_mask_above(values[v], best.threshold); lanes; lanes &= lanes - 1) {
        const int token = start + v * kLanes + __builtin_ctz(lanes);
        best.insert(token, load(logits + token, 1)[0]);
      }
    }
  });
  return sum_lanes(row_sum);
}

// The first pass reads the row from memory and computes per-lane maxima. At least k logits, and few more, reach the
// k-th largest of those, so the second pass, which reads from the cache, rarely branches.
template <class T>
void select_top_k(const Row& row, const T* logits, int size) {
  if (row.is_inactive()) return row.finalize_candidates(0, 0);
  Vec lane_maxima[kVectorsPerChunk];
  for (Vec& row_max : lane_maxima) row_max = splat(-INFINITY);
  for_each_chunk(logits, size, [&](int, const Vec(&values)[kVectorsPerChunk]) {
    for (int v = 0; v < kVectorsPerChunk; ++v) lane_maxima[v] = max(lane_maxima[v], values[v]);
  });
  const float row_max = pop_max(lane_maxima);
  float kth_max = row_max;
  for (int rank = 1; rank < row.top_k; ++rank) kth_max = pop_max(lane_maxima);

  const bool is_unconstrained = row.required_token < 0;
  TopKBuffer best = {row, is_unconstrained ? std::nextafter(kth_max, -INFINITY) : INFINITY};
  const float row_sum = sum_and_select(logits, size, row_max, best);
  if (!is_unconstrained) {
    row.candidates[best.candidate_count++] = {load(logits + row.required_token, 1)[0], row.required_token};
  } else if (best.candidate_count < row.top_k) {  // some of the top tokens were banned
    best.threshold = -INFINITY, best.candidate_count = 0;
    sum_and_select(logits, size, row_max, best);
  }
  row.finalize_candidates(best.candidate_count, row_max + std::log(row_sum));
}

void launch(const Params& params, Stream) {
  dispatch_dtype(params.dtype, [&](auto type) {
    const auto* logits = static_cast<const decltype(type)*>(params.logits);
    parallel_for(params.active_count, int64_t{params.beams_per_sentence} * params.vocab_size,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t index = begin; index < end; ++index) {
                     for (int64_t row = index * params.beams_per_sentence;
                          row < (index + 1) * params.beams_per_sentence; ++row) {
                       select_top_k(Row(params, row), logits + row * params.vocab_size, params.vocab_size);
                     }
                     BeamUpdate update;
                     select_beams(params, index, update);
                     reorder_sequences(params, index, update, 0, 1);
                   }
                 });
  });
}

}  // namespace mmtk::beam
