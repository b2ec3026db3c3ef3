#include "attention/decode.h"
#include "attention/tile_attention.cuh"

namespace mmtk::decode {

constexpr int kChannels = 8, kKeysInFlight = 4, kThreads = 128;

// A thread processes 8 channels of one head of one row and reads its keys once, with an online softmax. Neighboring
// threads read neighboring channels, so a key is one coalesced read, and beams that share it hit the cache.
// `threads_per_head` threads, a power of two, process one head; those beyond head_dim only take part in the shuffles.
template <class T>
__global__ void __launch_bounds__(kThreads) attend_by_row(const Params params, const unsigned threads_per_head) {
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x, row = thread / threads_per_head / params.num_heads;
  const int head_dim = params.hidden_size / params.num_heads, head_offset = thread % threads_per_head * kChannels;
  const int channel = thread / threads_per_head % params.num_heads * head_dim + head_offset;
  const bool active = row < params.rows && head_offset < head_dim;
  const KeyAccessor<T> keys(params, min<int64_t>(row, params.rows - 1));
  const int count = active ? keys.size() : 0, max_count_in_warp = warp_reduce(count, Max());

  float query[kChannels] = {}, accumulator[kChannels] = {}, row_max = -FLT_MAX, row_sum = 0;
  if (active) load_pack(keys.get_query() + channel, query);
  const float scale = rsqrtf(head_dim);
  for (int first = 0; first < max_count_in_warp; first += kKeysInFlight) {
    // Indices past the end repeat the last key, so that the loads are branch-free.
    const T* addresses[kKeysInFlight];
    repeat<kKeysInFlight>(
        [&](int j) { addresses[j] = count ? keys.at(min(first + j, count - 1)) + channel : nullptr; });
    Pack<T, kChannels> key[kKeysInFlight] = {}, value[kKeysInFlight] = {};
    if (count) {
      repeat<kKeysInFlight>([&](int j) {
        key[j] = read_pack<kChannels>(addresses[j]), value[j] = read_pack<kChannels>(addresses[j] + params.hidden_size);
      });
    }
    float scores[kKeysInFlight] = {}, new_max = row_max;
    repeat<kKeysInFlight>([&](int j) {
      repeat<kChannels>([&](int c) { scores[j] += query[c] * static_cast<float>(key[j].values[c]); });
    });
    for (int offset = threads_per_head / 2; offset > 0; offset /= 2) {
      repeat<kKeysInFlight>([&](int j) { scores[j] += __shfl_xor_sync(kFullWarpMask, scores[j], offset); });
    }
    repeat<kKeysInFlight>([&](int j) {
      scores[j] = first + j < count ? scores[j] * scale : -INFINITY;
      new_max = fmaxf(new_max, scores[j]);
    });
    const float rescale_factor = __expf(row_max - new_max);
    row_max = new_max, row_sum *= rescale_factor;
    repeat<kChannels>([&](int c) { accumulator[c] *= rescale_factor; });
    repeat<kKeysInFlight>([&](int j) {
      const float weight = __expf(scores[j] - row_max);
      row_sum += weight;
      repeat<kChannels>([&](int c) { accumulator[c] += weight * static_cast<float>(value[j].values[c]); });
    });
  }
  if (!active) return;

  const float normalizer = count ? __fdividef(1, row_sum) : 0;
  repeat<kChannels>([&](int c) { accumulator[c] *= normalizer; });
  store_pack(static_cast<T*>(params.output) + int64_t{row} * params.hidden_size + channel, accumulator);
  if (params.cache_indirection) {
    using Channels = Pack<T, kChannels>;
    const T* current_key = keys.at(count - 1) + channel;
    const Channels key = read_pack<kChannels>(current_key),
                   value = read_pack<kChannels>(current_key + params.hidden_size);
    *reinterpret_cast<Channels*>(keys.get_current_slot() + channel) = key;
    *reinterpret_cast<Channels*>(keys.get_current_slot() + params.hidden_size + channel) = value;
    if (channel == 0) keys.record_current_slot();
  }
}

// A warp processes one head of one sentence. Its beams form the query tile, so their shared keys are read once.
template <class T, int Dim>
__global__ void __launch_bounds__(kThreads) attend_by_sentence(const Params params) {
  using namespace tiles;
  const unsigned warp = blockIdx.x * (kThreads / kWarpSize) + threadIdx.x / kWarpSize;
  const int64_t first_row = int64_t{warp / params.num_heads} * params.beams_per_sentence;
  if (first_row >= params.rows) return;
  const int head_dim = params.hidden_size / params.num_heads, channel = warp % params.num_heads * head_dim;
  const KeyAccessor<T> keys(params, first_row);
  const MatrixView<const T> queries = {keys.get_query() + channel, params.hidden_size, params.beams_per_sentence,
                                       head_dim};
  const MatrixView<const T> key_view = {keys.at(0) + channel, 2 * params.hidden_size, keys.size(), head_dim};
  const MatrixView<const T> value_view = {key_view.data + params.hidden_size, key_view.stride, key_view.rows, head_dim};
  const MatrixView<T> output = {static_cast<T*>(params.output) + first_row * params.hidden_size + channel,
                                params.hidden_size, queries.rows, head_dim};
  for (int first = 0; first < queries.rows; first += kTileRows) {
    float logsumexp[2];
    attend<Dim>(
        queries.skip_rows(first), key_view, value_view, [&](int) { return keys.size(); }, output.skip_rows(first),
        logsumexp);
  }
}

void launch(const Params& params, Stream stream) {
  check_alignment(params.queries, params.key_values);
  const int head_dim = params.hidden_size / params.num_heads;
  if (!params.cache_indirection && params.dtype != Dtype::Float32) {
    const unsigned blocks =
        ceil_div<int64_t>(params.rows / params.beams_per_sentence * params.num_heads, kThreads / kWarpSize);
    return tiles::dispatch_tile_type(params.dtype, head_dim, [&](auto type, auto dim) {
      launch_kernel(attend_by_sentence<decltype(type), decltype(dim)::value>, blocks, kThreads, stream,
                              params);
    });
  }
  unsigned threads_per_head = 1;
  while (static_cast<int>(threads_per_head) * kChannels < head_dim) threads_per_head *= 2;
  const int64_t threads = params.rows * params.num_heads * threads_per_head;
  if (threads > INT32_MAX)
    throw std::runtime_error("mmtk decoding attention: expected at most 2^31 threads, got " + std::to_string(threads));
  dispatch_dtype(params.dtype, [&](auto type) {
    launch_kernel(attend_by_row<decltype(type)>, static_cast<unsigned>(ceil_div<int64_t>(threads, kThreads)),
                            kThreads, stream, params, threads_per_head);
  });
}

}  // namespace mmtk::decode
