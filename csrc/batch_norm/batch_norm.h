// Batch norm with a fused epilogue, over [rows, channels], where each row is a pixel. The epilogue is either a GLU (the
// first half of a row holds the values, the second half the gates), or a shortcut addition and a leaky ReLU.
// The rows form consecutive groups of equal size, each with separate statistics.
// Both passes compute partial sums per chunk of rows, reduce them in a fixed order, then write their results.
#pragma once

#include <type_traits>

#include "common/kernel.h"

namespace mmtk::batch_norm {

struct Params {
  Dtype dtype;
  int halves;                                 // 2 for a GLU, else 1
  float negative_slope;                       // 1 for no ReLU
  int64_t groups, out_channels;               // of the output
  int64_t rows, chunk_count, rows_per_chunk;  // of one group
  const void* input;                          // [groups * rows, channels]
  const float* weight;                        // [channels]; null, like `statistics`, if the norm is folded
  const float* bias;                          // [channels]
  float* statistics;                          // [groups, 2, channels]: means, then inverse standard deviations
  float* partial_sums;                        // [groups, chunk_count, 2, channels]

  MMTK_HOST_DEVICE int64_t count_channels() const { return halves * out_channels; }
  MMTK_HOST_DEVICE int64_t get_first_row(int64_t group, int64_t chunk) const {
    return group * rows + chunk * rows_per_chunk;
  }
  MMTK_HOST_DEVICE int64_t count_rows(int64_t chunk) const {
    return min(rows_per_chunk, rows - chunk * rows_per_chunk);
  }
  MMTK_HOST_DEVICE float* get_means(int64_t group) const { return statistics + 2 * group * count_channels(); }
  MMTK_HOST_DEVICE float* get_inverse_stds(int64_t group) const { return get_means(group) + count_channels(); }
  MMTK_HOST_DEVICE float* get_partial_sums(int64_t group, int64_t chunk, int moment) const {
    return partial_sums + (2 * (group * chunk_count + chunk) + moment) * count_channels();
  }
};

// The running statistics, updated once per group, in order.
struct RunningStatistics {
  float *means, *variances;  // [channels]
  int64_t* num_batches_tracked;
  float momentum, eps;
};

struct Gradients {
  const void* output;  // [groups * rows, out_channels], read only
  void* input;         // [groups * rows, channels]
  float* weight;       // [channels]
  float* bias;         // [channels]
  float* corrections;  // [groups, 2, channels]: offsets, then slopes
};

// The arithmetic of one column of the output. Lane::Value is a float on a GPU and a vector of columns on a CPU.
// `read(address)` returns this column's value from the float array at `address`.
template <class Lane, int Halves>
struct Column {
  using Value = typename Lane::Value;
  using Values = Value[Halves];
  Values mean, scale, bias, offset, slope;
  float negative_slope;

  template <class Read>
  MMTK_HOST_DEVICE void read_norm(const Params& params, int64_t group, Read read) {
    negative_slope = params.negative_slope;
    for (int half = 0; half < Halves; ++half) {
      const int64_t channel_offset = half * params.out_channels;
      bias[half] = read(params.bias + channel_offset);
      mean[half] = params.statistics ? read(params.get_means(group) + channel_offset) : Value{};
      scale[half] = params.statistics
                        ? read(params.weight + channel_offset) * read(params.get_inverse_stds(group) + channel_offset)
                        : Value{} + 1.f;
    }
  }

  template <class Read>
  MMTK_HOST_DEVICE void read_corrections(const Params& params, const Gradients& gradients, int64_t group, Read read) {
    for (int half = 0; half < Halves; ++half) {
      const float* source = gradients.corrections + 2 * group * params.count_channels() + half * params.out_channels;
      offset[half] = read(source), slope[half] = read(source + params.count_channels());
    }
  }

  MMTK_HOST_DEVICE Value center(const Values& x, int half) const { return x[half] - mean[half]; }
  MMTK_HOST_DEVICE Value normalize(const Values& x, int half) const {
    return center(x, half) * scale[half] + bias[half];
  }

  MMTK_HOST_DEVICE Value compute_output(const Values& x, Value shortcut) const {
    if constexpr (Halves == 2) {
      return normalize(x, 0) * Lane::sigmoid(normalize(x, 1));
    } else {
      const Value sum = normalize(x, 0) + shortcut;
      return sum > 0.f ? sum : sum * negative_slope;
    }
  }

  // The gradient at the norm's output. The forward pass is recomputed, which is cheaper than reading it back.
  MMTK_HOST_DEVICE void backward_epilogue(const Values& x, Value grad_output, Values& gradient) const {
    if constexpr (Halves == 2) {
      const Value gate = Lane::sigmoid(normalize(x, 1));
      gradient[0] = grad_output * gate;
      gradient[1] = gradient[0] * normalize(x, 0) * (1.f - gate);
    } else {
      gradient[0] = normalize(x, 0) > 0.f ? grad_output : grad_output * negative_slope;
    }
  }

  // Accumulates the gradient at the norm's output, and its product with the centered input.
  MMTK_HOST_DEVICE void add_gradient(const Values& x, Value grad_output, Values (&sums)[2]) const {
    Values gradient;
    backward_epilogue(x, grad_output, gradient);
    for (int half = 0; half < Halves; ++half) {
      sums[0][half] += gradient[half], sums[1][half] += gradient[half] * center(x, half);
    }
  }

  MMTK_HOST_DEVICE void backward_input(const Values& x, Value grad_output, Values& gradient) const {
    backward_epilogue(x, grad_output, gradient);
    for (int half = 0; half < Halves; ++half) {
      gradient[half] = (gradient[half] - offset[half] - center(x, half) * slope[half]) * scale[half];
    }
  }
};

// A chunk's sums are shifted by its first row, since unshifted sums of squares cancel when the mean is large.
// Converts those sums to the chunk's mean and sum of squared deviations.
MMTK_HOST_DEVICE void store_moments(const Params& params, int64_t group, int64_t chunk, int64_t channel, float shift,
                                    float sum, float squares) {
  const float offset = sum / params.count_rows(chunk);
  const float squared_deviations = squares - sum * offset;
  params.get_partial_sums(group, chunk, 0)[channel] = shift + offset;
  params.get_partial_sums(group, chunk, 1)[channel] = squared_deviations < 0.f ? 0.f : squared_deviations;
}

// `sum_over_chunks(term)` sums term(chunk) over a group. All threads of a block call this; one has `is_writer` set.
template <class SumOverChunks>
MMTK_HOST_DEVICE void reduce_moments(const Params& params, const RunningStatistics& running, int64_t channel,
                                     bool is_writer, SumOverChunks sum_over_chunks) {
  const float rows = params.rows;
  for (int64_t group = 0; group < params.groups; ++group) {
    const auto get_moment = [&](int64_t chunk, int moment) {
      return params.get_partial_sums(group, chunk, moment)[channel];
    };
    const float shift = get_moment(0, 0);
    const float offset =
        sum_over_chunks([&](int64_t chunk) { return params.count_rows(chunk) * (get_moment(chunk, 0) - shift); }) /
        rows;
    const float squared_deviations = sum_over_chunks([&](int64_t chunk) {
      const float deviation = get_moment(chunk, 0) - shift - offset;
      return get_moment(chunk, 1) + params.count_rows(chunk) * deviation * deviation;
    });
    if (!is_writer) continue;
    params.get_means(group)[channel] = shift + offset;
    params.get_inverse_stds(group)[channel] = 1.f / sqrtf(squared_deviations / rows + running.eps);
    running.means[channel] += running.momentum * (shift + offset - running.means[channel]);
    running.variances[channel] += running.momentum * (squared_deviations / (rows - 1) - running.variances[channel]);
  }
  if (is_writer && channel == 0) *running.num_batches_tracked += params.groups;
}

// Reduces the partial sums of Column::add_gradient.
template <class SumOverChunks>
MMTK_HOST_DEVICE void reduce_gradients(const Params& params, const Gradients& gradients, int64_t channel,
                                       bool is_writer, SumOverChunks sum_over_chunks) {
  float grad_bias = 0, grad_weight = 0;
  for (int64_t group = 0; group < params.groups; ++group) {
    const float inverse_std = params.get_inverse_stds(group)[channel];
    const float grad_sum =
        sum_over_chunks([&](int64_t chunk) { return params.get_partial_sums(group, chunk, 0)[channel]; });
    const float grad_dot =
        sum_over_chunks([&](int64_t chunk) { return params.get_partial_sums(group, chunk, 1)[channel]; });
    grad_bias += grad_sum, grad_weight += grad_dot * inverse_std;
    float* const destination = gradients.corrections + 2 * group * params.count_channels() + channel;
    if (is_writer)
      destination[0] = grad_sum / params.rows,
      destination[params.count_channels()] = grad_dot * inverse_std * inverse_std / params.rows;
  }
  if (is_writer) gradients.bias[channel] = grad_bias, gradients.weight[channel] = grad_weight;
}

// Calls body with `halves` as a constant.
template <class Body>
void dispatch_halves(const Params& params, Body body) {
  params.halves == 2 ? body(std::integral_constant<int, 2>()) : body(std::integral_constant<int, 1>());
}

int64_t get_min_rows_per_chunk();  // to amortize a chunk's setup on this device
void launch_statistics(const Params& params, const RunningStatistics& running, Stream stream);  // fills `statistics`
void launch_forward(const Params& params, const void* shortcut, void* output, Stream stream);
void launch_backward(const Params& params, const Gradients& gradients, Stream stream);

}  // namespace mmtk::batch_norm
