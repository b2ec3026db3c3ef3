#include "attention/packed.h"
#include "common/op.h"

namespace mmtk::packed {

// Without `key_values`, `queries` is [rows, 3 * hidden_size] and its keys start at column hidden_size.
void* get_key_data(const Tensor& queries, const std::optional<Tensor>& key_values, int hidden_size) {
  return key_values ? key_values->data_ptr() : get_data<char>(queries) + hidden_size * queries.element_size();
}

Params build_params(const OpContext& context, const Tensor& queries, const std::optional<Tensor>& key_values,
                    const Tensor& query_cu_seqlens, const Tensor& key_cu_seqlens, int64_t num_heads, bool causal) {
  Params params = {};
  params.dtype = context.get_dtype(), params.num_heads = num_heads, params.causal = causal;
  params.queries = context.get_contiguous_data("queries", queries, queries.scalar_type(), {kAnySize, kAnySize});
  params.query_rows = queries.size(0), params.query_stride = queries.size(1);
  params.hidden_size = key_values ? params.query_stride : params.query_stride / 3;
  MMTK_CHECK(context, (key_values || params.query_stride % 3 == 0) && supports_head_dim(params.hidden_size, num_heads),
             kHeadDimMessage, queries.size(1), " columns and num_heads ", num_heads);
  context.get_contiguous_data("key_values", key_values, queries.scalar_type(), {kAnySize, 2 * params.hidden_size});
  params.keys = get_key_data(queries, key_values, params.hidden_size);
  params.key_rows = key_values ? key_values->size(0) : params.query_rows,
  params.key_stride = (key_values ? 2 : 3) * params.hidden_size;
  params.query_cu_seqlens =
      context.get_contiguous_data<int32_t>("query_cu_seqlens", query_cu_seqlens, ScalarType::Int, {kAnySize});
  params.sentence_count = query_cu_seqlens.size(0) - 1;
  MMTK_CHECK(context, params.sentence_count >= 0, "expected query_cu_seqlens with at least 1 element, got 0");
  params.key_cu_seqlens = context.get_contiguous_data<int32_t>("key_cu_seqlens", key_cu_seqlens, ScalarType::Int,
                                                               {params.sentence_count + 1});
  return params;
}

std::tuple<Tensor, Tensor> forward(Tensor queries, std::optional<Tensor> key_values, Tensor query_cu_seqlens,
                                   Tensor key_cu_seqlens, int64_t num_heads, bool causal) {
  const OpContext context("packed_attention", queries);
  Params params = build_params(context, queries, key_values, query_cu_seqlens, key_cu_seqlens, num_heads, causal);
  Tensor output = context.allocate({params.query_rows, params.hidden_size}, queries.scalar_type());
  Tensor logsumexp = context.allocate({params.query_rows, num_heads}, ScalarType::Float);
  params.output = output.data_ptr(), params.logsumexp = get_data<float>(logsumexp);
  launch_forward(params, context.get_stream());
  return {output, logsumexp};
}

std::tuple<Tensor, Tensor> backward(Tensor grad_output, Tensor output, Tensor logsumexp, Tensor queries,
                                    std::optional<Tensor> key_values, Tensor query_cu_seqlens, Tensor key_cu_seqlens,
                                    int64_t num_heads, bool causal) {
  const OpContext context("packed_attention_backward", queries);
  const ScalarType type = queries.scalar_type();
  Params params = build_params(context, queries, key_values, query_cu_seqlens, key_cu_seqlens, num_heads, causal);
  params.grad_output =
      context.get_contiguous_data("grad_output", grad_output, type, {params.query_rows, params.hidden_size});
  params.output = context.get_contiguous_data("output", output, type, {params.query_rows, params.hidden_size});
  params.logsumexp =
      context.get_contiguous_data<float>("logsumexp", logsumexp, ScalarType::Float, {params.query_rows, num_heads});
  Tensor grad_queries = context.allocate({params.query_rows, params.query_stride}, type);
  Tensor grad_key_values = context.allocate({key_values ? params.key_rows : 0, 2 * params.hidden_size}, type);
  params.grad_query_data = grad_queries.data_ptr();
  params.grad_key_data =
      get_key_data(grad_queries, key_values ? std::optional(grad_key_values) : std::nullopt, params.hidden_size);
  launch_backward(params, context.get_stream());
  return {grad_queries, grad_key_values};
}

MMTK_KERNELS(library) {
  library.impl("packed_attention", TORCH_BOX(&forward));
  library.impl("packed_attention_backward", TORCH_BOX(&backward));
}

}  // namespace mmtk::packed
