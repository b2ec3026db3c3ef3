#include "common/simd.h"
#include "norm/add_norm.h"

namespace mmtk::add_norm {

struct Standardizer {
  float mean, scale;

  MMTK_INLINE Standardizer(const float* row, int hidden_size) {
    Vec row_sum = {}, squares = {};
    for_each_vector(hidden_size, [&](int64_t i, int count) { row_sum += load(row + i, count); });
    mean = sum_lanes(row_sum) / hidden_size;
    for_each_vector(hidden_size, [&](int64_t i, int count) {
      const Vec centered = mask_lanes(load(row + i, count) - mean, count, 0);
      squares += centered * centered;
    });
    scale = 1 / std::sqrt(sum_lanes(squares) / hidden_size + kEpsilon);
  }

  MMTK_INLINE Vec operator()(Vec values) const { return (values - mean) * scale; }
};

MMTK_INLINE BitsVec get_positions(int64_t first) { return BitsVec(get_lane_indices()) + static_cast<uint32_t>(first); }

template <class T>
void forward(const Params params, int64_t begin, int64_t end) {
  const Dropout apply_dropout(params);
  for (int64_t offset = begin * params.hidden_size; offset < end * params.hidden_size; offset += params.hidden_size) {
    float* sum = params.sum + offset;
    for_each_vector(params.hidden_size, [&](int64_t i, int count) {
      const Vec dropped =
          apply_dropout(get_positions(offset + i), load(static_cast<const T*>(params.branch) + offset + i, count));
      store(sum + i, params.residual ? dropped + load(params.residual + offset + i, count) : dropped, count);
    });
    const Standardizer standardize(sum, params.hidden_size);
    for_each_vector(params.hidden_size, [&](int64_t i, int count) {
      const Vec normalized =
          standardize(load(sum + i, count)) * load(params.weight + i, count) + load(params.bias + i, count);
      store(static_cast<T*>(params.normalized) + offset + i, normalized, count);
    });
  }
}

template <class T>
void backward(const Params params, int64_t chunk) {
  const Dropout apply_dropout(params);
  float *grad_weight = params.partial_sums + chunk * 2 * params.hidden_size,
        *grad_bias = grad_weight + params.hidden_size;
  std::memset(grad_weight, 0, 2 * params.hidden_size * sizeof(float));
  for (int64_t row = chunk * kRowsPerChunk; row < min(params.rows, (chunk + 1) * kRowsPerChunk); ++row) {
    const int64_t offset = row * params.hidden_size;
    const T* grad_output = static_cast<const T*>(params.grad_normalized) + offset;
    const Standardizer standardize(params.sum + offset, params.hidden_size);
    Vec row_sum = {}, row_dot = {};
    for_each_vector(params.hidden_size, [&](int64_t i, int count) {
      const Vec gradient = load(grad_output + i, count), value = standardize(load(params.sum + offset + i, count));
      const Vec scaled = gradient * load(params.weight + i, count);
      row_sum += scaled, row_dot += scaled * value;
      store(grad_weight + i, load(grad_weight + i, count) + gradient * value, count);
      store(grad_bias + i, load(grad_bias + i, count) + gradient, count);
    });
    const float mean = sum_lanes(row_sum) / params.hidden_size, mean_dot = sum_lanes(row_dot) / params.hidden_size;
    for_each_vector(params.hidden_size, [&](int64_t i, int count) {
      const Vec scaled = load(grad_output + i, count) * load(params.weight + i, count);
      Vec gradient = (scaled - mean - standardize(load(params.sum + offset + i, count)) * mean_dot) * standardize.scale;
      if (params.grad_sum) gradient += load(params.grad_sum + offset + i, count);
      store(params.grad_residual + offset + i, gradient, count);
      store(static_cast<T*>(params.grad_branch) + offset + i, apply_dropout(get_positions(offset + i), gradient),
            count);
    });
  }
}

void launch_forward(const Params& params, Stream) {
  dispatch_dtype(params.dtype, [&](auto type) {
    parallel_for(params.rows, params.hidden_size,
                 [&](int64_t begin, int64_t end) { forward<decltype(type)>(params, begin, end); });
  });
}

void launch_backward(const Params& params, Stream) {
  dispatch_dtype(params.dtype, [&](auto type) {
    parallel_for(ceil_div<int64_t>(params.rows, kRowsPerChunk), kRowsPerChunk * params.hidden_size,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t chunk = begin; chunk < end; ++chunk) backward<decltype(type)>(params, chunk);
                 });
  });
}

}  // namespace mmtk::add_norm
