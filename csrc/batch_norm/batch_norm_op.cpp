#include "batch_norm/batch_norm.h"

#include "common/op.h"

namespace mmtk::batch_norm {
namespace {

// Enough chunks to occupy a large GPU. Chunking depends only on the shape, so the summation order is independent of
// the thread count.
constexpr int64_t kMaxChunks = 1024;

Params build_params(const OpContext& context, const Tensor& input, const Tensor& bias, bool gated,
                    double negative_slope, int64_t groups) {
  Params params = {};
  params.dtype = context.get_dtype(), params.halves = gated ? 2 : 1,
  params.negative_slope = static_cast<float>(negative_slope), params.groups = groups;
  params.input = context.get_contiguous_data("input", input, input.scalar_type(), {kAnySize, kAnySize});
  MMTK_CHECK(context, input.size(1) > 0 && input.size(1) % params.halves == 0,
             "expected a positive channel count (even if gated), got ", input.size(1));
  MMTK_CHECK(context, groups > 0 && groups <= kMaxChunks && input.size(0) % groups == 0, "expected groups in [1, ",
             kMaxChunks, "] that divides the ", input.size(0), " rows, got ", groups);
  MMTK_CHECK(context, !gated || negative_slope == 1, "expected negative_slope 1 with a GLU, got ", negative_slope);
  params.rows = input.size(0) / groups, params.out_channels = input.size(1) / params.halves;
  params.rows_per_chunk = std::max(get_min_rows_per_chunk(), ceil_div(params.rows, kMaxChunks / groups));
  params.chunk_count = ceil_div(params.rows, params.rows_per_chunk);
  params.bias = context.get_contiguous_data<float>("bias", bias, ScalarType::Float, {params.count_channels()});
  return params;
}

// Returns the tensor that owns the partial sums.
Tensor add_statistics(const OpContext& context, Params& params, const Tensor& weight, const Tensor& statistics) {
  MMTK_CHECK(context, params.rows > 1, "expected more than 1 row per group, got ", params.rows);
  params.weight = context.get_contiguous_data<float>("weight", weight, ScalarType::Float, {params.count_channels()});
  params.statistics = context.get_contiguous_data<float>("statistics", statistics, ScalarType::Float,
                                                         {params.groups, 2, params.count_channels()});
  Tensor partial_sums =
      context.allocate({params.groups, params.chunk_count, 2, params.count_channels()}, ScalarType::Float);
  params.partial_sums = get_data<float>(partial_sums);
  return partial_sums;
}

const void* get_shortcut_data(const OpContext& context, const Params& params, const std::optional<Tensor>& shortcut,
                              ScalarType type) {
  MMTK_CHECK(context, !shortcut || params.halves == 1, "expected no shortcut with a GLU, got one");
  return context.get_contiguous_data("shortcut", shortcut, type, {params.groups * params.rows, params.out_channels});
}

std::tuple<Tensor, Tensor> forward(Tensor input, std::optional<Tensor> shortcut, Tensor weight, Tensor bias, bool gated,
                                   double negative_slope, int64_t groups, Tensor running_mean, Tensor running_var,
                                   Tensor num_batches_tracked, double momentum, double eps) {
  const OpContext context("batch_norm", input);
  Params params = build_params(context, input, bias, gated, negative_slope, groups);
  const void* shortcut_data = get_shortcut_data(context, params, shortcut, input.scalar_type());
  MMTK_CHECK(context, !shortcut || negative_slope == 1, "expected negative_slope 1 with a shortcut, got ",
             negative_slope);
  Tensor statistics = context.allocate({groups, 2, params.count_channels()}, ScalarType::Float);
  const Tensor partial_sums = add_statistics(context, params, weight, statistics);
  const RunningStatistics running = {
      context.get_contiguous_data<float>("running_mean", running_mean, ScalarType::Float, {params.count_channels()}),
      context.get_contiguous_data<float>("running_var", running_var, ScalarType::Float, {params.count_channels()}),
      context.get_contiguous_data<int64_t>("num_batches_tracked", num_batches_tracked, ScalarType::Long, {}),
      static_cast<float>(momentum),
      static_cast<float>(eps),
  };
  Tensor output = context.allocate({input.size(0), params.out_channels}, input.scalar_type());
  launch_statistics(params, running, context.get_stream());
  launch_forward(params, shortcut_data, output.data_ptr(), context.get_stream());
  return {output, statistics};
}

std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad_output, Tensor input, Tensor weight, Tensor bias,
                                            Tensor statistics, bool gated, double negative_slope, int64_t groups) {
  const OpContext context("batch_norm_backward", input);
  Params params = build_params(context, input, bias, gated, negative_slope, groups);
  const Tensor partial_sums = add_statistics(context, params, weight, statistics);
  const void* grad_output_data = context.get_contiguous_data("grad_output", grad_output, input.scalar_type(),
                                                             {input.size(0), params.out_channels});
  Tensor grad_input = context.allocate({input.size(0), params.count_channels()}, input.scalar_type());
  Tensor grad_weight = context.allocate({params.count_channels()}, ScalarType::Float);
  Tensor grad_bias = context.allocate({params.count_channels()}, ScalarType::Float);
  Tensor corrections = context.allocate({groups, 2, params.count_channels()}, ScalarType::Float);
  launch_backward(params,
                  {grad_output_data, grad_input.data_ptr(), get_data<float>(grad_weight), get_data<float>(grad_bias),
                   get_data<float>(corrections)},
                  context.get_stream());
  return {grad_input, grad_weight, grad_bias};
}

Tensor add_bias(Tensor input, std::optional<Tensor> shortcut, Tensor bias, bool gated, double negative_slope) {
  const OpContext context("add_bias", input);
  const Params params = build_params(context, input, bias, gated, negative_slope, 1);
  Tensor output = context.allocate({params.rows, params.out_channels}, input.scalar_type());
  launch_forward(params, get_shortcut_data(context, params, shortcut, input.scalar_type()), output.data_ptr(),
                 context.get_stream());
  return output;
}

}  // namespace

MMTK_KERNELS(library) {
  library.impl("batch_norm", TORCH_BOX(&forward));
  library.impl("batch_norm_backward", TORCH_BOX(&backward));
  library.impl("add_bias", TORCH_BOX(&add_bias));
}

}  // namespace mmtk::batch_norm
