#include "common/op.h"
#include "linear/int8_linear.h"

namespace mmtk::int8 {

Tensor int8_linear(Tensor inputs, Tensor weights, Tensor scales, Tensor sums, int64_t out_features, bool relu) {
  const OpContext context("int8_linear", inputs);
  Params params = {};
  params.dtype = context.get_dtype();
  params.inputs = context.get_contiguous_data("inputs", inputs, inputs.scalar_type(), {kAnySize, kAnySize});
  params.rows = inputs.size(0), params.in_features = inputs.size(1),
  params.quads = ceil_div(params.in_features, kQuadSize);
  params.out_features = out_features, params.relu = relu;
  MMTK_CHECK(context, out_features > 0 && params.in_features > 0,
             "expected positive out_features and in_features, got ", out_features, " and ", params.in_features);
  const int64_t panels = ceil_div<int64_t>(out_features, kPanelSize);
  params.weights = context.get_contiguous_data<int8_t>("weights", weights, ScalarType::Char,
                                                       {panels, params.quads, kPanelSize, kQuadSize});
  params.scales = context.get_contiguous_data<float>("scales", scales, ScalarType::Float, {panels * kPanelSize});
  params.sums = context.get_contiguous_data<int32_t>("sums", sums, ScalarType::Int, {panels * kPanelSize});
  Tensor output = context.allocate({params.rows, out_features}, inputs.scalar_type());
  params.output = output.data_ptr();
  launch(params);
  return output;
}

MMTK_KERNELS(library) { library.impl("int8_linear", TORCH_BOX(&int8_linear)); }

}  // namespace mmtk::int8
