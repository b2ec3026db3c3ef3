// A warp processes a row, and keeps it in registers between its passes if it fits.
#include "common/cuda.cuh"
#include "norm/add_norm.h"

namespace mmtk::add_norm {

constexpr int kPack = 4, kRowsPerBlock = 4;

// One lane's columns of a row: load(column) for each of its packs of N columns. With no CachedPacks, each pass loads
// again.
template <int N, int CachedPacks, class Load>
class LaneRow {
 public:
  __device__ LaneRow(int hidden_size, Load load) : hidden_size_(hidden_size), load_(load) {
    repeat<CachedPacks>([&](int p) { cache_[p] = load(min(get_column(p), hidden_size - N)); });
  }

  // Calls body(column, load(column)).
  template <class Body>
  __device__ __forceinline__ void for_each_pack(Body body) const {
    repeat<CachedPacks>([&](int p) {
      if (get_column(p) < hidden_size_) body(get_column(p), cache_[p]);
    });
    for (int p = 0; CachedPacks == 0 && get_column(p) < hidden_size_; ++p) body(get_column(p), load_(get_column(p)));
  }

  // The mean over the row of term(pack, i).
  template <class Term>
  __device__ __forceinline__ float compute_mean(Term term) const {
    float sum = 0;
    for_each_pack([&](int, const auto& pack) { repeat<N>([&](int i) { sum += term(pack, i); }); });
    return warp_reduce(sum, Sum()) / hidden_size_;
  }

 private:
  static __device__ int get_column(int p) { return (p * kWarpSize + threadIdx.x % kWarpSize) * N; }

  const int hidden_size_;
  const Load load_;
  std::invoke_result_t<Load, int> cache_[CachedPacks ? CachedPacks : 1];
};

struct Standardizer {
  float mean, scale;
  __device__ float operator()(float value) const { return (value - mean) * scale; }
};

template <class Row>
__device__ __forceinline__ Standardizer fit_standardizer(const Row& row) {
  const float mean = row.compute_mean([](const auto& pack, int i) { return pack.sum[i]; });
  const float variance =
      row.compute_mean([&](const auto& pack, int i) { return (pack.sum[i] - mean) * (pack.sum[i] - mean); });
  return {mean, rsqrtf(variance + kEpsilon)};
}

template <int N>
struct ForwardPack {
  float sum[N], weight[N], bias[N];
};

template <class T, int N, int CachedPacks>
__global__ void __launch_bounds__(kRowsPerBlock* kWarpSize) forward(const Params params) {
  const int64_t row_index = int64_t{blockIdx.x} * kRowsPerBlock + threadIdx.x / kWarpSize,
                start = row_index * params.hidden_size;
  if (row_index >= params.rows) return;
  const Dropout apply_dropout(params);
  const auto load = [&](int column) {
    ForwardPack<N> pack = {};
    float branch[N];
    load_pack(static_cast<const T*>(params.branch) + start + column, branch);
    if (params.residual) load_pack(params.residual + start + column, pack.sum);
    load_pack(params.weight + column, pack.weight), load_pack(params.bias + column, pack.bias);
    repeat<N>([&](int i) { pack.sum[i] += apply_dropout(static_cast<uint32_t>(start + column + i), branch[i]); });
    return pack;
  };
  const LaneRow<N, CachedPacks, decltype(load)> row(params.hidden_size, load);
  const Standardizer standardize = fit_standardizer(row);
  row.for_each_pack([&](int column, const ForwardPack<N>& pack) {
    float normalized[N];
    repeat<N>([&](int i) { normalized[i] = standardize(pack.sum[i]) * pack.weight[i] + pack.bias[i]; });
    store_pack(params.sum + start + column, pack.sum);
    store_pack(static_cast<T*>(params.normalized) + start + column, normalized);
  });
}

template <int N>
struct BackwardPack {
  float sum[N], grad_standardized[N], grad_sum[N];
};

template <class T, int N, int CachedPacks>
__device__ __forceinline__ Standardizer backward_row(const Params& params, int64_t start) {
  const auto load = [&](int column) {
    BackwardPack<N> pack = {};
    float weight[N];
    load_pack(static_cast<const T*>(params.grad_normalized) + start + column, pack.grad_standardized);
    load_pack(params.sum + start + column, pack.sum), load_pack(params.weight + column, weight);
    if (params.grad_sum) load_pack(params.grad_sum + start + column, pack.grad_sum);
    repeat<N>([&](int i) { pack.grad_standardized[i] *= weight[i]; });
    return pack;
  };
  const Dropout apply_dropout(params);
  const LaneRow<N, CachedPacks, decltype(load)> row(params.hidden_size, load);
  const Standardizer standardize = fit_standardizer(row);
  const float offset = row.compute_mean([](const auto& pack, int i) { return pack.grad_standardized[i]; });
  const float slope =
      row.compute_mean([&](const auto& pack, int i) { return pack.grad_standardized[i] * standardize(pack.sum[i]); });
  row.for_each_pack([&](int column, const BackwardPack<N>& pack) {
    float gradient[N];
    repeat<N>([&](int i) {
      gradient[i] = pack.grad_sum[i] +
                    (pack.grad_standardized[i] - offset - standardize(pack.sum[i]) * slope) * standardize.scale;
    });
    store_pack(params.grad_residual + start + column, gradient);
    repeat<N>([&](int i) { gradient[i] = apply_dropout(static_cast<uint32_t>(start + column + i), gradient[i]); });
    store_pack(static_cast<T*>(params.grad_branch) + start + column, gradient);
  });
  return standardize;
}

// Wide rows use more registers, and three blocks must fit on one SM.
template <int CachedPacks>
constexpr int kBackwardWarps = CachedPacks == 1 ? kRowsPerChunk : kRowsPerChunk / 2;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr int kBackwardBlocksPerSm = 2;  // Turing holds only 1,024 threads
#else
constexpr int kBackwardBlocksPerSm = 3;
#endif

// A block processes kRowsPerChunk rows: first a warp for each row, then a thread for each column.
template <class T, int N, int CachedPacks>
__global__ void __launch_bounds__(kBackwardWarps<CachedPacks>* kWarpSize, kBackwardBlocksPerSm)
    backward(const Params params) {
  __shared__ Standardizer standardizers[kRowsPerChunk];
  const int64_t first_row = int64_t{blockIdx.x} * kRowsPerChunk;
  const int rows = min<int64_t>(kRowsPerChunk, params.rows - first_row);
  for (int row = threadIdx.x / kWarpSize; row < rows; row += kBackwardWarps<CachedPacks>) {
    const Standardizer standardize = backward_row<T, N, CachedPacks>(params, (first_row + row) * params.hidden_size);
    if (threadIdx.x % kWarpSize == 0) standardizers[row] = standardize;
  }
  __syncthreads();
  float* partial_sums = params.partial_sums + int64_t{blockIdx.x} * 2 * params.hidden_size;
  for (int column = threadIdx.x; column < params.hidden_size; column += blockDim.x) {
    float grad_weight = 0, grad_bias = 0;
    repeat<kRowsPerChunk>([&](int i) {  // branch-free loads
      const int row = min(i, rows - 1);
      const int64_t index = (first_row + row) * params.hidden_size + column;
      const float loaded = static_cast<float>(static_cast<const T*>(params.grad_normalized)[index]);
      const float gradient = i < rows ? loaded : 0;
      grad_weight += gradient * standardizers[row](params.sum[index]), grad_bias += gradient;
    });
    partial_sums[column] = grad_weight, partial_sums[params.hidden_size + column] = grad_bias;
  }
}

// Calls body with a value of the dtype's C++ type, and N and CachedPacks as constants.
template <class Body>
void dispatch_layout(const Params& params, Body body) {
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_pack_size<kPack>(
        params.hidden_size,
        [&](auto pack) {
          if constexpr (decltype(pack)::value == kPack) {
            if (params.hidden_size <= kWarpSize * kPack) return body(type, pack, std::integral_constant<int, 1>());
            if (params.hidden_size <= 2 * kWarpSize * kPack) return body(type, pack, std::integral_constant<int, 2>());
            if (params.hidden_size <= 4 * kWarpSize * kPack) return body(type, pack, std::integral_constant<int, 4>());
          }
          body(type, pack, std::integral_constant<int, 0>());
        },
        params.branch, params.residual, params.weight, params.bias, params.sum, params.grad_normalized,
        params.grad_sum);
  });
}

void launch_forward(const Params& params, Stream stream) {
  const unsigned blocks = ceil_div<int64_t>(params.rows, kRowsPerBlock);
  dispatch_layout(params, [&](auto type, auto pack, auto cached) {
    launch_kernel(forward<decltype(type), decltype(pack)::value, decltype(cached)::value>, blocks,
                            kRowsPerBlock * kWarpSize, stream, params);
  });
}

void launch_backward(const Params& params, Stream stream) {
  const unsigned blocks = ceil_div<int64_t>(params.rows, kRowsPerChunk);
  dispatch_layout(params, [&](auto type, auto pack, auto cached) {
    constexpr int kCached = decltype(cached)::value;
    launch_kernel(backward<decltype(type), decltype(pack)::value, kCached>, blocks,
                            kBackwardWarps<kCached> * kWarpSize, stream, params);
  });
}

}  // namespace mmtk::add_norm
