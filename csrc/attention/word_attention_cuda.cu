// One warp processes a chunk, 16 pixels at a time. A caption is at most three tiles, so its whole softmax is in
// registers.
#include "attention/tiles.cuh"
#include "attention/word_attention.h"

namespace mmtk::word_attention {
namespace {

constexpr int kWordTiles = kMaxWords / kTileSize;

using WordScores = float[kWordTiles][kLaneElements];  // this lane's elements of each tile

template <class T, int Channels>
struct SharedStorage {
  Tile<T, Channels> words[kWordTiles], pixels;
  Tile<T, kTileSize> weights;
  SharedBuffer buffer;
};

// One pixel chunk in one language.
template <class T, int Channels>
struct WarpContext : PixelChunk<T> {
  const Params& params;
  SharedStorage<T, Channels>& shared;
  uint64_t mask = 0;  // bit i is set if word i is unmasked

  __device__ WarpContext(const Params& params, SharedStorage<T, Channels>& shared, int language)
      : PixelChunk<T>(params, blockIdx.x, language), params(params), shared(shared) {
    for (int word = 0; word < params.word_count; ++word) mask |= uint64_t{this->attention_mask[word]} << word;
    for_each_tile([&](int tile) {
      shared.words[tile].fill(this->words + tile * kTileSize * params.channels, params.channels,
                              params.word_count - tile * kTileSize, params.channels);
    });
  }

  // Skips the tiles after the last word, as most captions are short.
  template <class Body>
  __device__ __forceinline__ void for_each_tile(Body body) const {
#pragma unroll
    for (int tile = 0; tile < kWordTiles; ++tile) {
      if (mask >> tile * kTileSize) body(tile);
    }
  }

  template <class Body>
  __device__ __forceinline__ void for_each_element(Body body) const {
    for_each_tile([&](int tile) {
#pragma unroll
      for (int c = 0; c < kLaneElements; ++c) body(tile, c);
    });
  }

  // Calls body(pixel, column, channel tile index) for this lane's elements of the pixels from `first` on.
  template <class Body>
  __device__ __forceinline__ void for_each_lane_pack(int first, Body body) const {
#pragma unroll
    for (int index = 0; index < Channels / kTileSize; ++index) {
      const int pixel = first + get_lane_row(), column = index * kTileSize + get_lane_column();
      if (pixel < this->count && column < params.channels) body(pixel, column, index);
    }
  }

  __device__ __forceinline__ void dot(const Tile<T, Channels>& rows, WordScores& dots) const {
    for_each_tile([&](int tile) { dot_rows(rows, shared.words[tile], shared.buffer, dots[tile]); });
  }

  // Loads the tile of pixels at `first` into shared memory, and computes its attention weights.
  __device__ __forceinline__ void compute_weights(int first, WordScores& weights) const {
    shared.pixels.fill(this->pixels + first * params.channels, params.channels, this->count - first, params.channels);
    dot(shared.pixels, weights);
    float row_max = -FLT_MAX, row_sum = 0;
    const uint64_t lane_mask = mask >> get_lane_column();
    for_each_element([&](int tile, int c) {
      if (!(lane_mask >> (tile * kTileSize + c) & 1)) weights[tile][c] = -INFINITY;
      row_max = fmaxf(row_max, weights[tile][c]);
    });
    row_max = warp_reduce(row_max, Max(), 2);
    for_each_element([&](int tile, int c) { row_sum += weights[tile][c] = __expf(weights[tile][c] - row_max); });
    const float normalizer = __fdividef(1.f, warp_reduce(row_sum, Sum(), 2));
    for_each_element([&](int tile, int c) { weights[tile][c] *= normalizer; });
  }
};

template <class T, int Channels>
__device__ void attend(const WarpContext<T, Channels>& warp, int language) {
  const Params& params = warp.params;
  auto& shared = warp.shared;
  for (int first = 0; first < warp.count; first += kTileSize) {
    WordScores weights = {};
    warp.compute_weights(first, weights);
    OutputAccumulator<T, Channels> context;
    warp.for_each_tile([&](int tile) {
      shared.weights.store_lane_elements(weights[tile]);
      context.template add<wmma::row_major>(shared.weights, shared.words[tile]);
    });
    T* const destination = warp.output + first * params.get_output_channels() + (1 + language) * params.channels;
    context.write(destination, params.get_output_channels(), warp.count - first, params.channels, shared.buffer);
    if (language) continue;
    warp.for_each_lane_pack(first, [&](int pixel, int column, int) {
      *reinterpret_cast<Pack<T, kLaneElements>*>(warp.output + pixel * params.get_output_channels() + column) =
          read_pack<kLaneElements>(shared.pixels.elements + get_lane_row() * shared.pixels.kStride + column);
    });
  }
}

// A lane reads back only the gradients that it wrote itself for the previous language.
template <class T, int Channels>
__device__ void attend_backward(const WarpContext<T, Channels>& warp, Tile<T, Channels>& grad_output, int language) {
  const Params& params = warp.params;
  auto& shared = warp.shared;
  OutputAccumulator<T, Channels> grad_words[kWordTiles];
  for (int first = 0; first < warp.count; first += kTileSize) {
    Pack<T, kLaneElements> accumulated[Channels / kTileSize] = {};  // loaded early, to overlap with the products
    warp.for_each_lane_pack(first, [&](int pixel, int column, int index) {
      accumulated[index] = read_pack<kLaneElements>(warp.get_accumulated_gradient(params, language, pixel) + column);
    });
    const T* const source = warp.output + first * params.get_output_channels() + (1 + language) * params.channels;
    grad_output.fill(source, params.get_output_channels(), warp.count - first, params.channels);
    WordScores weights = {}, grad_scores = {};
    warp.compute_weights(first, weights);
    warp.dot(grad_output, grad_scores);
    float mean = 0;
    warp.for_each_element([&](int tile, int c) { mean += weights[tile][c] * grad_scores[tile][c]; });
    mean = warp_reduce(mean, Sum(), 2);
    warp.for_each_element(
        [&](int tile, int c) { grad_scores[tile][c] = weights[tile][c] * (grad_scores[tile][c] - mean); });
    OutputAccumulator<T, Channels> grad_pixels;
    warp.for_each_tile([&](int tile) {
      shared.weights.store_lane_elements(weights[tile]);
      grad_words[tile].template add<wmma::col_major>(shared.weights, grad_output);
      shared.weights.store_lane_elements(grad_scores[tile]);
      grad_words[tile].template add<wmma::col_major>(shared.weights, shared.pixels);
      grad_pixels.template add<wmma::row_major>(shared.weights, shared.words[tile]);
    });
    float sums[Channels / kTileSize][kLaneElements];
#pragma unroll
    for (int index = 0; index < Channels / kTileSize; ++index)
      shared.buffer.load_lane_elements(grad_pixels.fragments[index], sums[index]);
    warp.for_each_lane_pack(first, [&](int pixel, int column, int index) {
#pragma unroll
      for (int c = 0; c < kLaneElements; ++c) sums[index][c] += static_cast<float>(accumulated[index].values[c]);
      store_pack(warp.grad_image_features + pixel * params.channels + column, sums[index]);
    });
  }
#pragma unroll
  for (int tile = 0; tile < kWordTiles; ++tile) {
    const int words = params.word_count - tile * kTileSize;
    if (words <= 0) continue;
    grad_words[tile].write(warp.grad_word_partials + tile * kTileSize * params.channels, params.channels, words,
                           params.channels, shared.buffer);
  }
}

template <class T, int Channels>
__global__ void __launch_bounds__(kWarpSize) forward(const Params params) {
  if constexpr (kHasTensorCores<T>) {
    __shared__ SharedStorage<T, Channels> shared;
    for (int language = 0; language < params.language_count; ++language)
      attend(WarpContext<T, Channels>(params, shared, language), language);
  } else {
    __trap();
  }
}

template <class T, int Channels>
__global__ void __launch_bounds__(kWarpSize) backward(const Params params) {
  if constexpr (kHasTensorCores<T>) {
    __shared__ SharedStorage<T, Channels> shared;
    __shared__ Tile<T, Channels> grad_output;
    for (int language = 0; language < params.language_count; ++language) {
      attend_backward(WarpContext<T, Channels>(params, shared, language), grad_output, language);
    }
  } else {
    __trap();
  }
}

template <class T>
void launch_typed(const Params& params, bool is_backward, Stream stream) {
  const bool is_single_tile = params.channels <= kTileSize;
  const auto kernel = is_backward ? (is_single_tile ? backward<T, kTileSize> : backward<T, kMaxChannels>)
                                  : (is_single_tile ? forward<T, kTileSize> : forward<T, kMaxChannels>);
  launch_kernel(kernel, params.batch_size * params.count_chunks(), kWarpSize, stream, params);
}

void launch(const Params& params, bool is_backward, Stream stream) {
  if (params.dtype == Dtype::Float32)
    throw std::runtime_error("mmtk::word_attention: expected a 16-bit dtype on a GPU, got float32");
  check_alignment(params.image_features, params.word_features, params.output);
  (params.dtype == Dtype::Float16 ? launch_typed<__half> : launch_typed<__nv_bfloat16>)(params, is_backward, stream);
}

}  // namespace

void launch_forward(const Params& params, Stream stream) { launch(params, false, stream); }
void launch_backward(const Params& params, Stream stream) { launch(params, true, stream); }

}  // namespace mmtk::word_attention
