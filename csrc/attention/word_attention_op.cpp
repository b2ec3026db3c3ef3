#include "attention/word_attention.h"
#include "common/op.h"

namespace mmtk::word_attention {

Params build_params(const OpContext& context, const Tensor& image_features, const Tensor& word_features,
                    const Tensor& attention_mask) {
  Params params = {};
  params.dtype = context.get_dtype();
  params.image_features = context.get_contiguous_data("image_features", image_features, image_features.scalar_type(),
                                                      {kAnySize, kAnySize, kAnySize});
  MMTK_CHECK(context,
             image_features.size(2) > 0 && image_features.size(2) <= kMaxChannels && image_features.size(2) % 8 == 0,
             "expected channels to be a multiple of 8, at most 48, got ", image_features.size(2));
  params.batch_size = image_features.size(0), params.pixel_count = image_features.size(1),
  params.channels = image_features.size(2);
  params.word_features = context.get_contiguous_data("word_features", word_features, image_features.scalar_type(),
                                                     {params.batch_size, kAnySize, kAnySize, params.channels});
  MMTK_CHECK(context, word_features.size(1) > 0 && word_features.size(2) <= kMaxWords,
             "expected at least 1 language and at most 48 words, got word_features of shape ",
             format_shape(word_features.sizes()));
  params.language_count = word_features.size(1), params.word_count = word_features.size(2);
  params.attention_mask =
      context.get_contiguous_data<bool>("attention_mask", attention_mask, ScalarType::Bool,
                                        {params.batch_size, params.language_count, params.word_count});
  return params;
}

Tensor forward(Tensor image_features, Tensor word_features, Tensor attention_mask) {
  const OpContext context("word_attention", image_features);
  Params params = build_params(context, image_features, word_features, attention_mask);
  Tensor output = context.allocate({params.batch_size, params.pixel_count, params.get_output_channels()},
                                   image_features.scalar_type());
  params.output = output.data_ptr();
  launch_forward(params, context.get_stream());
  return output;
}

std::tuple<Tensor, Tensor> backward(Tensor grad_output, Tensor image_features, Tensor word_features,
                                    Tensor attention_mask) {
  const OpContext context("word_attention_backward", image_features);
  Params params = build_params(context, image_features, word_features, attention_mask);
  params.output = context.get_contiguous_data("grad_output", grad_output, image_features.scalar_type(),
                                              {params.batch_size, params.pixel_count, params.get_output_channels()});
  Tensor grad_image_features =
      context.allocate({params.batch_size, params.pixel_count, params.channels}, image_features.scalar_type());
  Tensor grad_word_partials = context.allocate(
      {params.batch_size, params.count_chunks(), params.language_count, params.word_count, params.channels},
      ScalarType::Float);
  params.grad_image_features = grad_image_features.data_ptr(),
  params.grad_word_partials = get_data<float>(grad_word_partials);
  launch_backward(params, context.get_stream());
  return {grad_image_features, grad_word_partials};
}

MMTK_KERNELS(library) {
  library.impl("word_attention", TORCH_BOX(&forward));
  library.impl("word_attention_backward", TORCH_BOX(&backward));
}

}  // namespace mmtk::word_attention
