#include "common/op.h"
#include "norm/add_norm.h"

namespace mmtk::add_norm {

// `rows` [rows, hidden_size] is the op's first tensor, which error messages call `name`.
Params build_params(const OpContext& context, const char* name, const Tensor& rows, const Tensor& weight,
                    double dropout, const std::optional<Tensor>& seed) {
  context.get_contiguous_data(name, rows, rows.scalar_type(), {kAnySize, kAnySize});
  MMTK_CHECK(context, dropout >= 0 && dropout < 1 && (seed || dropout == 0),
             "expected dropout in [0, 1), with a seed unless it is 0, got ", dropout, seed ? "" : " and no seed");
  Params params = {};
  params.dtype = context.get_dtype(), params.rows = rows.size(0), params.hidden_size = rows.size(1),
  params.dropout = dropout;
  params.weight = context.get_contiguous_data<float>("weight", weight, ScalarType::Float, {params.hidden_size});
  params.seed = context.get_contiguous_data<int64_t>("seed", seed, ScalarType::Long, {1});
  return params;
}

std::tuple<Tensor, Tensor> forward(Tensor branch, std::optional<Tensor> residual, Tensor weight, Tensor bias,
                                   double dropout, std::optional<Tensor> seed) {
  const OpContext context("add_norm", branch);
  Params params = build_params(context, "branch", branch, weight, dropout, seed);
  params.residual =
      context.get_contiguous_data<float>("residual", residual, ScalarType::Float, {params.rows, params.hidden_size});
  params.bias = context.get_contiguous_data<float>("bias", bias, ScalarType::Float, {params.hidden_size});
  Tensor sum = context.allocate({params.rows, params.hidden_size}, ScalarType::Float);
  Tensor normalized = context.allocate({params.rows, params.hidden_size}, branch.scalar_type());
  params.branch = branch.data_ptr(), params.sum = get_data<float>(sum), params.normalized = normalized.data_ptr();
  launch_forward(params, context.get_stream());
  return {sum, normalized};
}

std::tuple<Tensor, Tensor, Tensor> backward(Tensor grad_normalized, std::optional<Tensor> grad_sum, Tensor sum,
                                            Tensor weight, double dropout, std::optional<Tensor> seed) {
  const OpContext context("add_norm_backward", grad_normalized);
  Params params = build_params(context, "grad_normalized", grad_normalized, weight, dropout, seed);
  params.grad_sum =
      context.get_contiguous_data<float>("grad_sum", grad_sum, ScalarType::Float, {params.rows, params.hidden_size});
  params.sum = context.get_contiguous_data<float>("sum", sum, ScalarType::Float, {params.rows, params.hidden_size});
  Tensor grad_branch = context.allocate({params.rows, params.hidden_size}, grad_normalized.scalar_type());
  Tensor grad_residual = context.allocate({params.rows, params.hidden_size}, ScalarType::Float);
  Tensor partial_sums =
      context.allocate({ceil_div<int64_t>(params.rows, kRowsPerChunk), 2, params.hidden_size}, ScalarType::Float);
  params.grad_normalized = grad_normalized.data_ptr(), params.grad_branch = grad_branch.data_ptr();
  params.grad_residual = get_data<float>(grad_residual), params.partial_sums = get_data<float>(partial_sums);
  launch_backward(params, context.get_stream());
  return {grad_branch, grad_residual, partial_sums};
}

MMTK_KERNELS(library) {
  library.impl("add_norm", TORCH_BOX(&forward));
  library.impl("add_norm_backward", TORCH_BOX(&backward));
}

}  // namespace mmtk::add_norm
