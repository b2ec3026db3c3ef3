// A warp processes one head of a tile of 16 rows of one sentence. Most sentences are one or two tiles.
#include "attention/packed.h"
#include "attention/tile_attention.cuh"

namespace mmtk::packed {

using namespace tiles;

constexpr int kWarpsPerBlock = 4, kMaxWarpsPerSentence = 8, kMaxPaddingWarps = 256;

// The number of warps that split the tiles of one head of a sentence, and of the padding after the last sentence.
struct WarpCounts {
  int per_sentence, padding;

  WarpCounts(int64_t rows, int64_t sentence_count)
      : per_sentence(
            clamp<int64_t>(ceil_div<int64_t>(5 * rows / 2, kTileRows * (sentence_count + 1)), 1, kMaxWarpsPerSentence)),
        padding(clamp<int64_t>(rows / (4 * kTileRows), 1, kMaxPaddingWarps)) {}

  unsigned count_blocks(const Params& params) const {
    return ceil_div<int64_t>((params.sentence_count * per_sentence + padding) * params.num_heads, kWarpsPerBlock);
  }
};

// This warp's sentence and head, and the tiles assigned to it.
template <class T>
struct WarpContext {
  const Params& params;
  const unsigned warp, head, slot, sentence_index;
  const Sentence sentence;
  const int head_dim, first_tile, tile_step;

  __device__ WarpContext(const Params& params, const WarpCounts& counts)
      : params(params),
        warp(blockIdx.x * kWarpsPerBlock + threadIdx.x / kWarpSize),
        head(warp % params.num_heads),
        slot(warp / params.num_heads),
        sentence_index(min<unsigned>(slot / counts.per_sentence, params.sentence_count)),
        sentence(params, sentence_index),
        head_dim(params.hidden_size / params.num_heads),
        first_tile(slot - sentence_index * counts.per_sentence),
        tile_step(sentence.is_padding ? counts.padding : counts.per_sentence) {}

  // Calls body(first row) for this warp's tiles among `rows`.
  template <class Body>
  __device__ __forceinline__ void for_each_tile(int rows, Body body) const {
    if (first_tile >= tile_step) return;  // an excess warp of the last block
    for (int first = first_tile * kTileRows; first < rows; first += tile_step * kTileRows) body(first);
  }

  template <class Void>
  __device__ auto make_view(Void* data, int64_t first_row, int64_t stride, int rows, int column = 0) const {
    using Value = std::conditional_t<std::is_const_v<Void>, const T, T>;
    return MatrixView<Value>{static_cast<Value*>(data) + first_row * stride + head * head_dim + column, stride, rows,
                             head_dim};
  }

  // Views of tensors that are laid out like the queries, the output, the keys and the values, from row `first` on.
  template <class Void>
  __device__ auto view_queries(Void* data, int first) const {
    return make_view(data, sentence.first_query + first, params.query_stride, sentence.queries - first);
  }
  template <class Void>
  __device__ auto view_output(Void* data, int first) const {
    return make_view(data, sentence.first_query + first, params.hidden_size, sentence.queries - first);
  }
  template <class Void>
  __device__ auto view_keys(Void* data, int first) const {
    return make_view(data, sentence.first_key + first, params.key_stride, sentence.keys - first);
  }
  template <class Void>
  __device__ auto view_values(Void* data, int first) const {
    return make_view(data, sentence.first_key + first, params.key_stride, sentence.keys - first, params.hidden_size);
  }

  __device__ float& get_logsumexp(int query) const {
    return params.logsumexp[(sentence.first_query + query) * params.num_heads + head];
  }
  __device__ bool is_visible(int query, int key) const {
    return query < sentence.queries && key < sentence.count_visible_keys(query);
  }
};

template <class T, int Dim>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize) forward(const Params params, const WarpCounts counts) {
  const WarpContext<T> warp(params, counts);
  warp.for_each_tile(warp.sentence.queries, [&](int first) {
    float logsumexp[2];
    attend<Dim>(
        warp.view_queries(params.queries, first), warp.view_keys(params.keys, 0), warp.view_values(params.keys, 0),
        [&](int row) { return warp.sentence.count_visible_keys(first + row); }, warp.view_output(params.output, first),
        logsumexp);
    repeat<2>([&](int half) {
      const int query = first + get_lane_row(half);
      if (query < warp.sentence.queries && get_lane_column(0) == 0) warp.get_logsumexp(query) = logsumexp[half];
    });
  });
}

// The backward pass's inputs for one tile of queries.
template <class T, int Dim>
struct QueryTiles {
  Tile<T, Dim> queries, grad_output;
  float logsumexp[2], delta[2];  // of this lane's rows; delta is the sum of probabilities times their gradients

  __device__ QueryTiles(const WarpContext<T>& warp, int first)
      : queries(warp.view_queries(warp.params.queries, first)),
        grad_output(warp.view_output(warp.params.grad_output, first)) {
    const Tile<T, Dim> output(warp.view_output(static_cast<const void*>(warp.params.output), first));
    repeat<2>([&](int half) {
      const int query = first + get_lane_row(half);
      logsumexp[half] = query < warp.sentence.queries ? warp.get_logsumexp(query) : 0;
    });
    repeat<2>([&](int half) { delta[half] = output.dot_same_row(grad_output, half); });
  }
};

// In place: `score` becomes its probability, and `gradient` (of the probability) becomes the gradient of the score.
__device__ __forceinline__ void backward_softmax(float& score, float& gradient, bool is_visible, float logsumexp,
                                                 float delta, float scale) {
  score = is_visible ? __expf(score * scale - logsumexp) : 0;
  gradient = score * (gradient - delta) * scale;
}

template <class T, int Dim>
__device__ __forceinline__ void write_query_gradients(const WarpContext<T>& warp, int first_query) {
  const Params& params = warp.params;
  const QueryTiles<T, Dim> tiles(warp, first_query);
  Accumulator<T, Dim> grad_queries;
  for (int first_key = 0; first_key < warp.sentence.count_visible_keys(first_query + kTileRows - 1);
       first_key += kTileRows) {
    const Tile<T, Dim> keys(warp.view_keys(params.keys, first_key)), values(warp.view_values(params.keys, first_key));
    Scores scores(tiles.queries, keys), gradients(tiles.grad_output, values);
    repeat<8>([&](int element) {
      const int half = element / 4, i = element % 4;
      const bool is_visible = warp.is_visible(first_query + get_lane_row(half), first_key + Scores::get_column(i));
      backward_softmax(scores.at(half, i), gradients.at(half, i), is_visible, tiles.logsumexp[half], tiles.delta[half],
                       rsqrtf(warp.head_dim));
    });
    grad_queries.add_product(gradients, keys);
  }
  grad_queries.store(warp.view_queries(params.grad_query_data, first_query));
}

// Here the scores are transposed: a row for each key.
template <class T, int Dim>
__device__ __forceinline__ void write_key_gradients(const WarpContext<T>& warp, int first_key) {
  const Params& params = warp.params;
  const Tile<T, Dim> keys(warp.view_keys(params.keys, first_key)), values(warp.view_values(params.keys, first_key));
  Accumulator<T, Dim> grad_keys, grad_values;
  for (int first = warp.sentence.get_first_attending_query(first_key); first < warp.sentence.queries;
       first += kTileRows) {
    const QueryTiles<T, Dim> tiles(warp, first);
    Scores scores(keys, tiles.queries), gradients(values, tiles.grad_output);
    repeat<4>([&](int i) {
      const int column = Scores::get_column(i), source_lane = column % 8 * kLanesPerRow;
      const float logsumexp = __shfl_sync(kFullWarpMask, tiles.logsumexp[i / 2], source_lane);
      const float delta = __shfl_sync(kFullWarpMask, tiles.delta[i / 2], source_lane);
      repeat<2>([&](int half) {
        const bool is_visible = warp.is_visible(first + column, first_key + get_lane_row(half));
        backward_softmax(scores.at(half, i), gradients.at(half, i), is_visible, logsumexp, delta,
                         rsqrtf(warp.head_dim));
      });
    });
    grad_keys.add_product(gradients, tiles.queries);
    grad_values.add_product(scores, tiles.grad_output);
  }
  grad_keys.store(warp.view_keys(params.grad_key_data, first_key));
  grad_values.store(warp.view_values(params.grad_key_data, first_key));
}

// Queries and keys get their gradients from separate warps, so that no sum needs an atomic.
template <class T, int Dim>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize) backward(const Params params, const WarpCounts counts) {
  const WarpContext<T> warp(params, counts);
  if (blockIdx.y == 0) {
    warp.for_each_tile(warp.sentence.keys, [&](int first) { write_key_gradients<T, Dim>(warp, first); });
  } else {
    warp.for_each_tile(warp.sentence.queries, [&](int first) { write_query_gradients<T, Dim>(warp, first); });
  }
}

void launch(const Params& params, bool is_backward, Stream stream) {
  if (params.dtype == Dtype::Float32)
    throw std::runtime_error("mmtk::packed_attention: expected a 16-bit dtype on a GPU, got float32");
  check_alignment(params.queries, params.keys, params.output, params.grad_output);
  const WarpCounts counts(is_backward && params.key_rows > params.query_rows ? params.key_rows : params.query_rows,
                          params.sentence_count);
  dispatch_tile_type(params.dtype, params.hidden_size / params.num_heads, [&](auto type, auto dim) {
    using T = decltype(type);
    constexpr int kDim = decltype(dim)::value;
    launch_kernel(is_backward ? backward<T, kDim> : forward<T, kDim>,
                            dim3(counts.count_blocks(params), 1 + is_backward), kWarpsPerBlock * kWarpSize, stream,
                            params, counts);
  });
}

void launch_forward(const Params& params, Stream stream) { launch(params, false, stream); }
void launch_backward(const Params& params, Stream stream) { launch(params, true, stream); }

}  // namespace mmtk::packed
