// Attention of one tile of queries with an online softmax, for training and for decoding.
#pragma once

#include "attention/heads.h"
#include "common/register_tiles.cuh"

namespace mmtk::tiles {

// Writes the attention of the first 16 queries, and stores the logsumexp of this lane's two rows.
// Query `row` attends to the first count_visible_keys(row) keys; with none, its results are zeros.
template <int Dim, class T, class CountVisibleKeys>
__device__ __forceinline__ void attend(const MatrixView<const T>& queries, const MatrixView<const T>& keys,
                                       const MatrixView<const T>& values, CountVisibleKeys count_visible_keys,
                                       const MatrixView<T>& output, float (&logsumexp)[2]) {
  const Tile<T, Dim> query_tile(queries);
  const float scale = rsqrtf(queries.columns);
  Accumulator<T, Dim> accumulator;
  float row_max[2] = {-FLT_MAX, -FLT_MAX}, row_sum[2] = {};
  for (int first_key = 0; first_key < count_visible_keys(kTileRows - 1); first_key += kTileRows) {
    const Tile<T, Dim> key_tile(keys.skip_rows(first_key)), value_tile(values.skip_rows(first_key));
    Scores scores(query_tile, key_tile);
    repeat<2>([&](int half) {
      const int visible = count_visible_keys(get_lane_row(half)) - first_key;
      float new_max = row_max[half];
      repeat<4>([&](int i) {
        scores.at(half, i) = Scores::get_column(i) < visible ? scores.at(half, i) * scale : -INFINITY;
        new_max = fmaxf(new_max, scores.at(half, i));
      });
      new_max = warp_reduce(new_max, Max(), kLanesPerRow);
      const float rescale_factor = __expf(row_max[half] - new_max);
      row_max[half] = new_max, row_sum[half] *= rescale_factor;
      repeat<4>([&](int i) { row_sum[half] += scores.at(half, i) = __expf(scores.at(half, i) - new_max); });
      accumulator.scale_row(half, rescale_factor);
    });
    accumulator.add_product(scores, value_tile);
  }
  repeat<2>([&](int half) {
    const float sum = warp_reduce(row_sum[half], Sum(), kLanesPerRow);
    logsumexp[half] = sum == 0 ? 0 : row_max[half] + __logf(sum);
    accumulator.scale_row(half, sum == 0 ? 0 : __fdividef(1, sum));
  });
  accumulator.store(output);
}

// Calls body with a value of the 16-bit dtype's C++ type, and the tiles' column count as a constant.
template <class Body>
void dispatch_tile_type(Dtype dtype, int head_dim, Body body) {
  dispatch_16_bit_type(dtype, [&](auto type) {
    head_dim <= 32 ? body(type, std::integral_constant<int, 32>())
                   : body(type, std::integral_constant<int, kMaxHeadDim>());
  });
}

}  // namespace mmtk::tiles
