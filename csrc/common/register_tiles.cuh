// Products of tiles of 16 rows that live in one warp's registers, with no shared memory.
// Lane L holds rows L / 4 and L / 4 + 8, and of every 32 columns the 8 that start at 8 (L % 4): one 16-byte access.
// That permutes the columns that the tensor cores see, which changes no dot product, and results come out in the
// same layout.
#pragma once

#include "common/warp_matrix.cuh"

namespace mmtk::tiles {

constexpr int kTileRows = 16, kLanesPerRow = 4;

__device__ __forceinline__ int get_lane_row(int half) { return threadIdx.x % kWarpSize / kLanesPerRow + 8 * half; }
__device__ __forceinline__ int get_lane_column(int chunk) { return 32 * chunk + threadIdx.x % kLanesPerRow * 8; }

// A block of a row-major matrix in global memory.
template <class T>
struct MatrixView {
  T* data;
  int64_t stride;
  int rows, columns;

  __device__ MatrixView skip_rows(int count) const { return {data + count * stride, stride, rows - count, columns}; }

  // Calls body(half, chunk, address) for each of this lane's 8-value packs that lies within the view.
  template <int Dim, class Body>
  __device__ __forceinline__ void for_each_pack(Body body) const {
    repeat<2 * Dim / 32>([&](int i) {
      const int half = i % 2, chunk = i / 2, row = get_lane_row(half), column = get_lane_column(chunk);
      if (row < rows && column < columns) body(half, chunk, data + row * stride + column);
    });
  }
};

// The first 16 rows of a view, padded with zeros to Dim columns.
template <class T, int Dim>
struct Tile {
  uint32_t words[2][Dim / 8] = {};

  __device__ explicit Tile(const MatrixView<const T>& view) {
    view.template for_each_pack<Dim>([&](int half, int chunk, const T* address) {
      const auto pack = *reinterpret_cast<const Pack<uint32_t, 4>*>(address);
      repeat<4>([&](int i) { words[half][4 * chunk + i] = pack.values[i]; });
    });
  }

  // The dot product of this lane's row `half` with the same row of `other`.
  __device__ float dot_same_row(const Tile& other, int half) const {
    float sum = 0;
    repeat<Dim / 8>([&](int w) {
      Pack<T, 2> left, right;
      memcpy(&left, &words[half][w], 4), memcpy(&right, &other.words[half][w], 4);
      repeat<2>([&](int i) { sum += static_cast<float>(left.values[i]) * static_cast<float>(right.values[i]); });
    });
    return warp_reduce(sum, Sum(), kLanesPerRow);
  }
};

// 16 x 16 floats, of which a lane holds 4 columns of each of its two rows.
struct Scores {
  float values[2][4] = {};

  // left * transposed(right)
  template <class T, int Dim>
  __device__ Scores(const Tile<T, Dim>& left, const Tile<T, Dim>& right) {
    repeat<Dim / 8>([&](int i) {
      const int block = i % 2, w = i / 2 * 2;
      const auto& a = left.words;
      multiply_accumulate<T>(values[block], {a[0][w], a[1][w], a[0][w + 1], a[1][w + 1]},
                             {right.words[block][w], right.words[block][w + 1]});
    });
  }

  // `i` counts this lane's columns, from 0 to 3.
  static __device__ int get_column(int i) { return i / 2 * 8 + threadIdx.x % kLanesPerRow * 2 + i % 2; }
  __device__ float& at(int half, int i) { return values[i / 2][2 * half + i % 2]; }
};

// A float32 sum of products scores * tile.
template <class T, int Dim>
struct Accumulator {
  float values[Dim / 8][4] = {};

  __device__ void add_product(const Scores& scores, const Tile<T, Dim>& tile) {
    uint32_t a[4];
    repeat<4>([&](int i) {
      const float* pair = scores.values[i / 2] + i % 2 * 2;
      const Pack<T, 2> rounded = {{static_cast<T>(pair[0]), static_cast<T>(pair[1])}};
      memcpy(&a[i], &rounded, 4);
    });
    repeat<Dim / 8>([&](int w) {
      multiply_accumulate<T>(values[w], a, {transpose_8x8(tile.words[0][w]), transpose_8x8(tile.words[1][w])});
    });
  }

  __device__ void scale_row(int half, float factor) {
    repeat<Dim / 4>([&](int i) { values[i / 2][2 * half + i % 2] *= factor; });
  }

  __device__ void store(const MatrixView<T>& view) const {
    view.template for_each_pack<Dim>([&](int half, int chunk, T* address) {
      float pack[8];
      repeat<8>([&](int i) { pack[i] = values[4 * chunk + i / 2][2 * half + i % 2]; });
      store_pack(address, pack);
    });
  }
};

// Calls body with a value of the 16-bit dtype's C++ type.
template <class Body>
void dispatch_16_bit_type(Dtype dtype, Body body) {
  dtype == Dtype::Float16 ? body(__half()) : body(__nv_bfloat16());
}

}  // namespace mmtk::tiles
