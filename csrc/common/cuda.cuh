// Launch helpers, dtype dispatch and reductions for the CUDA kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "common/kernel.h"

namespace mmtk {

constexpr int kWarpSize = 32;
constexpr unsigned kFullWarpMask = 0xffffffffu;

template <class... Parameters, class... Arguments>
void launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, Stream stream, Arguments... arguments) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = grid, config.blockDim = block, config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) throw std::runtime_error(std::string("mmtk kernel: ") + cudaGetErrorString(status));
}

// Calls body with a value of the dtype's C++ type.
template <class Body>
void dispatch_dtype(Dtype dtype, Body body) {
  if (dtype == Dtype::Float32) body(float());
  if (dtype == Dtype::BFloat16) body(__nv_bfloat16());
  if (dtype == Dtype::Float16) body(__half());
}

// Calls body(0) to body(N - 1), unrolled, so that arrays which it indexes stay in registers.
template <int N, class Body>
__device__ __forceinline__ void repeat(Body body) {
#pragma unroll
  for (int i = 0; i < N; ++i) body(i);
}

// N values that are loaded or stored in one access. The address must be a multiple of their size.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T values[N];
};

template <int N, class T>
__device__ __forceinline__ Pack<T, N> read_pack(const T* source) {
  if constexpr (sizeof(Pack<T, N>) == 16) {  // as words, or nvcc gives each 16-bit value a register
    const auto words = *reinterpret_cast<const Pack<uint32_t, 4>*>(source);
    Pack<T, N> pack;
    memcpy(&pack, &words, sizeof pack);
    return pack;
  } else {
    return *reinterpret_cast<const Pack<T, N>*>(source);
  }
}

template <int N, class T>
__device__ __forceinline__ void load_pack(const T* source, float (&destination)[N]) {
  const Pack<T, N> pack = read_pack<N>(source);
#pragma unroll
  for (int i = 0; i < N; ++i) destination[i] = static_cast<float>(pack.values[i]);
}

template <int N, class T>
__device__ __forceinline__ void store_pack(T* destination, const float (&source)[N]) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.values[i] = static_cast<T>(source[i]);
  if constexpr (sizeof pack == 16) {  // nvcc has split such a store into 16-bit ones
    Pack<uint32_t, 4> words;
    memcpy(&words, &pack, sizeof pack);
    *reinterpret_cast<Pack<uint32_t, 4>*>(destination) = words;
  } else {
    *reinterpret_cast<Pack<T, N>*>(destination) = pack;
  }
}

inline bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; }

template <class... Addresses>
void check_alignment(Addresses... addresses) {
  if (!(is_aligned(addresses) && ...)) throw std::runtime_error("mmtk kernel: expected 16-byte aligned tensors");
}

// Calls body with the pack size that rows of `size` values at these addresses allow, as a constant.
template <int MaxPackSize, class Body, class... Addresses>
void dispatch_pack_size(int64_t size, Body body, Addresses... addresses) {
  const bool can_vectorize = size % MaxPackSize == 0 && (is_aligned(addresses) && ...);
  can_vectorize ? body(std::integral_constant<int, MaxPackSize>()) : body(std::integral_constant<int, 1>());
}

// Online softmax: the running maximum, and the sum of exp(value - row_max).
struct RunningSoftmax {
  float row_max = -FLT_MAX, row_sum = 0;

  template <int N>
  __device__ __forceinline__ void add(const float (&values)[N]) {
    const float previous_max = row_max;
#pragma unroll
    for (int i = 0; i < N; ++i) row_max = fmaxf(row_max, values[i]);
    row_sum *= __expf(previous_max - row_max);
#pragma unroll
    for (int i = 0; i < N; ++i) row_sum += __expf(values[i] - row_max);
  }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Reduces over each aligned group of `group_size` lanes. The whole warp calls it, and every lane gets its group's
// result.
template <class Combine>
__device__ __forceinline__ float warp_reduce(float value, Combine combine, int group_size = kWarpSize) {
  for (int offset = group_size / 2; offset > 0; offset /= 2) {
    value = combine(value, __shfl_xor_sync(kFullWarpMask, value, offset));
  }
  return value;
}

// Reduces over a one-dimensional block whose number of warps is a power of two.
template <class Combine>
__device__ float block_reduce(float value, Combine combine) {
  __shared__ float warp_results[kWarpSize];
  value = warp_reduce(value, combine);
  __syncthreads();  // the previous call may still be reading warp_results
  if (threadIdx.x % kWarpSize == 0) warp_results[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  const int warp_count = blockDim.x / kWarpSize;
  return warp_reduce(warp_results[threadIdx.x & (warp_count - 1)], combine, warp_count);
}

__device__ inline float compute_block_logsumexp(const RunningSoftmax& thread_softmax) {
  const float row_max = block_reduce(thread_softmax.row_max, Max());
  return row_max + logf(block_reduce(thread_softmax.row_sum * __expf(thread_softmax.row_max - row_max), Sum()));
}

}  // namespace mmtk
