// 16 x 16 tensor-core tiles, for blocks of one warp.
// Between products, lane L owns 8 adjacent elements of a tile's row L / 2.
#pragma once

#include <mma.h>

#include "common/warp_matrix.cuh"

namespace mmtk {

namespace wmma = nvcuda::wmma;

constexpr int kTileSize = 16, kLaneElements = 8;
constexpr int kSharedPadding = 8;  // per row, to avoid shared memory bank conflicts

using Accumulator = wmma::fragment<wmma::accumulator, kTileSize, kTileSize, kTileSize, float>;

__device__ inline int get_lane_row() { return threadIdx.x / 2; }
__device__ inline int get_lane_column() { return threadIdx.x % 2 * kLaneElements; }

template <class T, int Channels>
struct alignas(32) Tile {
  static constexpr int kStride = Channels + kSharedPadding;
  T elements[kTileSize * kStride];

  // Elements beyond `rows` and `channels` are set to zero.
  __device__ void fill(const T* source, int64_t stride, int rows, int channels) {
    __syncwarp();
#pragma unroll
    for (int iteration = 0; iteration < Channels / kTileSize; ++iteration) {
      const int index = (iteration * kWarpSize + threadIdx.x) * kLaneElements, row = index / Channels,
                column = index % Channels;
      Pack<uint32_t, 4> bits = {};
      if (row < rows && column < channels)
        bits = *reinterpret_cast<const Pack<uint32_t, 4>*>(source + row * stride + column);
      *reinterpret_cast<Pack<uint32_t, 4>*>(elements + row * kStride + column) = bits;
    }
    __syncwarp();
  }

  __device__ void store_lane_elements(const float (&values)[kLaneElements]) {
    __syncwarp();
    store_pack(elements + get_lane_row() * kStride + get_lane_column(), values);
    __syncwarp();
  }
};

// A fragment's layout is not documented, so results pass through shared memory.
struct alignas(32) SharedBuffer {
  static constexpr int kStride = kTileSize + 4;
  float elements[kTileSize * kStride];

  __device__ void load_lane_elements(const Accumulator& tile, float (&values)[kLaneElements]) {
    __syncwarp();
    wmma::store_matrix_sync(elements, tile, kStride, wmma::mem_row_major);
    __syncwarp();
    load_pack(elements + get_lane_row() * kStride + get_lane_column(), values);
  }
};

// Computes this lane's elements of a * transposed(b).
template <class T, int Channels>
__device__ void dot_rows(const Tile<T, Channels>& a, const Tile<T, Channels>& b, SharedBuffer& buffer,
                         float (&dots)[kLaneElements]) {
  Accumulator sum;
  wmma::fill_fragment(sum, 0.0f);
#pragma unroll
  for (int column = 0; column < Channels; column += kTileSize) {
    wmma::fragment<wmma::matrix_a, kTileSize, kTileSize, kTileSize, T, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, kTileSize, kTileSize, kTileSize, T, wmma::col_major> right;
    wmma::load_matrix_sync(left, a.elements + column, a.kStride);
    wmma::load_matrix_sync(right, b.elements + column, b.kStride);
    wmma::mma_sync(sum, left, right, sum);
  }
  buffer.load_lane_elements(sum, dots);
}

// Sums over tiles of weights * rows, with the weights transposed if Layout is col_major.
template <class T, int Channels>
struct OutputAccumulator {
  Accumulator fragments[Channels / kTileSize];

  __device__ OutputAccumulator() {
#pragma unroll
    for (int tile = 0; tile < Channels / kTileSize; ++tile) wmma::fill_fragment(fragments[tile], 0.0f);
  }

  template <class Layout>
  __device__ void add(const Tile<T, kTileSize>& weights, const Tile<T, Channels>& rows) {
    wmma::fragment<wmma::matrix_a, kTileSize, kTileSize, kTileSize, T, Layout> left;
    wmma::load_matrix_sync(left, weights.elements, weights.kStride);
#pragma unroll
    for (int tile = 0; tile < Channels / kTileSize; ++tile) {
      wmma::fragment<wmma::matrix_b, kTileSize, kTileSize, kTileSize, T, wmma::row_major> right;
      wmma::load_matrix_sync(right, rows.elements + tile * kTileSize, rows.kStride);
      wmma::mma_sync(fragments[tile], left, right, fragments[tile]);
    }
  }

  template <class Out>
  __device__ void write(Out* destination, int64_t stride, int rows, int channels, SharedBuffer& buffer) const {
#pragma unroll
    for (int tile = 0; tile < Channels / kTileSize; ++tile) {
      float values[kLaneElements];
      buffer.load_lane_elements(fragments[tile], values);
      const int column = tile * kTileSize + get_lane_column();
      if (get_lane_row() < rows && column < channels)
        store_pack(destination + get_lane_row() * stride + column, values);
    }
  }
};

}  // namespace mmtk
