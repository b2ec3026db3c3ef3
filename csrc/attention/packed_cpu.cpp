#include <atomic>

#include "attention/head_simd.h"
#include "attention/packed.h"

namespace mmtk::packed {

constexpr int kQueryChunkSize = 16;

// One head of a sentence as contiguous floats [rows, head_dim]: converted once, then read by every query.
// The rows are zero-padded to a multiple of kLanes.
struct HeadRows {
  ScratchBuffer scratch;
  const float* first = nullptr;
  int head_dim = 0;

  template <class T>
  void fill(const T* source, int64_t stride, int rows, int column_count) {
    float* destination = scratch.reserve(int64_t{round_up_to_lanes(rows)} * column_count);
    first = destination, head_dim = column_count;
    for (int row = 0; row < rows; ++row, source += stride, destination += column_count) {
      for_each_vector(column_count,
                      [&](int64_t i, int count) { store(destination + i, load(source + i, count), count); });
    }
    std::memset(destination, 0, (round_up_to_lanes(rows) - rows) * column_count * sizeof(float));
  }

  auto make_row_getter(int start) const {
    return [rows = first + start * head_dim, head_dim = head_dim](int row) { return rows + row * head_dim; };
  }
};

struct Workspace {
  HeadRows queries, keys, values, grad_outputs;
  ScratchBuffer weights, grad_scores;

  template <class T>
  void load_keys(const Params& params, const Sentence& sentence, int channel) {
    const T* first = static_cast<const T*>(params.keys) + sentence.first_key * params.key_stride + channel;
    keys.fill(first, params.key_stride, sentence.keys, params.hidden_size / params.num_heads);
    values.fill(first + params.hidden_size, params.key_stride, sentence.keys, params.hidden_size / params.num_heads);
  }
};

template <class T, class HeadType>
void forward(const Params& params, const HeadType head, const Sentence& sentence, int head_index,
             Workspace& workspace) {
  const int channel = head_index * (params.hidden_size / params.num_heads);
  workspace.load_keys<T>(params, sentence, channel);
  const int stride = sentence.is_padding ? 0 : round_up_to_lanes(sentence.keys);
  float* scores = workspace.weights.reserve(kQueryChunkSize * stride);
  for (int first = 0; first < sentence.queries; first += kQueryChunkSize) {
    const int count = min(kQueryChunkSize, sentence.queries - first);
    const int64_t row = sentence.first_query + first;
    Softmax softmaxes[kQueryChunkSize];
    for (int i = 0; i < count; ++i) {
      head.dot_rows(static_cast<const T*>(params.queries) + (row + i) * params.query_stride + channel, head.get_scale(),
                    sentence.count_visible_keys(first + i), workspace.keys.make_row_getter(0), scores + i * stride);
    }
    for (int i = 0; i < count; ++i) softmaxes[i] = Softmax(scores + i * stride, sentence.count_visible_keys(first + i));
    for (int i = 0; i < count; ++i) {
      const Softmax& softmax = softmaxes[i];
      head.accumulate_rows(scores + i * stride, 1, softmax.get_normalizer(), sentence.count_visible_keys(first + i),
                           workspace.values.make_row_getter(0),
                           static_cast<T*>(params.output) + (row + i) * params.hidden_size + channel);
      params.logsumexp[(row + i) * params.num_heads + head_index] =
          softmax.row_sum ? softmax.row_max + std::log(softmax.row_sum) : 0;
    }
  }
}

template <class T, class HeadType>
void backward(const Params& params, const HeadType head, const Sentence& sentence, int head_index,
              Workspace& workspace) {
  const int head_dim = params.hidden_size / params.num_heads, channel = head_index * head_dim;
  const int64_t first_query = sentence.first_query * params.query_stride + channel;
  workspace.load_keys<T>(params, sentence, channel);
  workspace.queries.fill(static_cast<const T*>(params.queries) + first_query, params.query_stride, sentence.queries,
                         head_dim);
  workspace.grad_outputs.fill(
      static_cast<const T*>(params.grad_output) + sentence.first_query * params.hidden_size + channel,
      params.hidden_size, sentence.queries, head_dim);
  // Both are [queries, stride].
  const int64_t stride = sentence.is_padding ? 0 : round_up_to_lanes(sentence.keys);
  float* all_weights = workspace.weights.reserve(sentence.queries * stride);
  float* all_gradients = workspace.grad_scores.reserve(sentence.queries * stride);

  for (int i = 0; i < sentence.queries; ++i) {
    const int visible_count = sentence.count_visible_keys(i);
    const float logsumexp = params.logsumexp[(sentence.first_query + i) * params.num_heads + head_index];
    float *weights = all_weights + i * stride, *gradients = all_gradients + i * stride;
    head.dot_rows(workspace.queries.make_row_getter(0)(i), head.get_scale(), visible_count,
                  workspace.keys.make_row_getter(0), weights);
    head.dot_rows(workspace.grad_outputs.make_row_getter(0)(i), 1, visible_count, workspace.values.make_row_getter(0),
                  gradients);
    Vec weighted_sum = {};
    for (int j = 0; j < visible_count; j += kLanes) {
      const Vec weight = mask_lanes(exp(load(weights + j) - logsumexp), visible_count - j, 0);
      store(weights + j, weight);
      weighted_sum += weight * load(gradients + j);
    }
    const float mean = sum_lanes(weighted_sum);
    for (int j = 0; j < visible_count; j += kLanes)
      store(gradients + j, load(weights + j) * (load(gradients + j) - mean));
  }
  for (int i = 0; i < sentence.queries; ++i) {
    head.accumulate_rows(all_gradients + i * stride, 1, head.get_scale(), sentence.count_visible_keys(i),
                         workspace.keys.make_row_getter(0),
                         static_cast<T*>(params.grad_query_data) + first_query + i * params.query_stride);
  }
  for (int j = 0; j < sentence.keys; ++j) {
    const int first = sentence.get_first_attending_query(j), count = sentence.queries - first;
    T* destination = static_cast<T*>(params.grad_key_data) + (sentence.first_key + j) * params.key_stride + channel;
    head.accumulate_rows(all_gradients + first * stride + j, stride, head.get_scale(), count,
                         workspace.queries.make_row_getter(first), destination);
    head.accumulate_rows(all_weights + first * stride + j, stride, 1, count,
                         workspace.grad_outputs.make_row_getter(first), destination + params.hidden_size);
  }
}

// Dynamic scheduling: sentence lengths vary, and a batch ends with empty sentences.
template <class Body>
void for_each_sentence_and_head(const Params& params, Body body) {
  std::atomic<int64_t> next = 0;
  const int threads = get_thread_count();
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_head_dim(params.hidden_size / params.num_heads, [&](auto head) {
      parallel_for(threads, 8 * params.query_rows * params.hidden_size / threads, [&](int64_t, int64_t) {
        Workspace workspace;
        for (int64_t index; (index = next++) <= params.sentence_count;) {
          for (int h = 0; h < params.num_heads; ++h) body(type, head, Sentence(params, index), h, workspace);
        }
      });
    });
  });
}

void launch_forward(const Params& params, Stream) {
  for_each_sentence_and_head(params, [&](auto type, auto head, const Sentence& sentence, int h, Workspace& workspace) {
    forward<decltype(type)>(params, head, sentence, h, workspace);
  });
}

void launch_backward(const Params& params, Stream) {
  for_each_sentence_and_head(params, [&](auto type, auto head, const Sentence& sentence, int h, Workspace& workspace) {
    backward<decltype(type)>(params, head, sentence, h, workspace);
  });
}

}  // namespace mmtk::packed
