#include "attention/decode.h"
#include "common/op.h"

namespace mmtk::decode {

// Checks `queries` [rows, projection_count * hidden_size] and initializes Params.
Params build_params(const OpContext& context, const Tensor& queries, int projection_count, int64_t num_heads) {
  Params params = {};
  params.dtype = context.get_dtype();
  params.queries = context.get_contiguous_data("queries", queries, queries.scalar_type(), {kAnySize, kAnySize});
  params.rows = queries.size(0), params.hidden_size = queries.size(1) / projection_count, params.num_heads = num_heads;
  MMTK_CHECK(context, queries.size(1) % projection_count == 0 && supports_head_dim(params.hidden_size, num_heads),
             kHeadDimMessage, queries.size(1), " columns and num_heads ", num_heads);
  return params;
}

Tensor run_attention(const OpContext& context, Params& params, ScalarType type) {
  Tensor output = context.allocate({params.rows, params.hidden_size}, type);
  params.output = output.data_ptr();
  launch(params, context.get_stream());
  return output;
}

Tensor decode_self_attention(Tensor qkv, Tensor kv_cache, Tensor cache_indirection, Tensor position,
                             int64_t num_heads) {
  const OpContext context("decode_self_attention", qkv);
  Params params = build_params(context, qkv, 3, num_heads);
  params.key_values = context.get_contiguous_data("kv_cache", kv_cache, qkv.scalar_type(),
                                                  {kAnySize, kAnySize, 2 * params.hidden_size});
  params.max_steps = kv_cache.size(0), params.slot_count = kv_cache.size(1);
  MMTK_CHECK(context, params.max_steps > 0 && params.rows <= params.slot_count,
             "expected kv_cache of shape [at least 1, at least ", params.rows, ", *], got ",
             format_shape(kv_cache.sizes()));
  params.cache_indirection = context.get_contiguous_data<int32_t>("cache_indirection", cache_indirection,
                                                                  ScalarType::Int, {params.rows, params.max_steps});
  params.position = context.get_contiguous_data<int64_t>("position", position, ScalarType::Long, {1});
  return run_attention(context, params, qkv.scalar_type());
}

Tensor decode_cross_attention(Tensor queries, Tensor key_values, Tensor encoder_ranges, int64_t num_heads) {
  const OpContext context("decode_cross_attention", queries);
  Params params = build_params(context, queries, 1, num_heads);
  params.key_values =
      context.get_contiguous_data("key_values", key_values, queries.scalar_type(), {kAnySize, 2 * params.hidden_size});
  params.key_count = key_values.size(0);
  params.encoder_ranges =
      context.get_contiguous_data<int32_t>("encoder_ranges", encoder_ranges, ScalarType::Int, {kAnySize, 2});
  MMTK_CHECK(
      context,
      encoder_ranges.size(0) > 0 && params.rows >= encoder_ranges.size(0) && params.rows % encoder_ranges.size(0) == 0,
      "expected a positive multiple of the ", encoder_ranges.size(0), " rows of encoder_ranges as queries, got ",
      params.rows);
  params.beams_per_sentence = params.rows / encoder_ranges.size(0);
  return run_attention(context, params, queries.scalar_type());
}

MMTK_KERNELS(library) {
  library.impl("decode_self_attention", TORCH_BOX(&decode_self_attention));
  library.impl("decode_cross_attention", TORCH_BOX(&decode_cross_attention));
}

}  // namespace mmtk::decode
