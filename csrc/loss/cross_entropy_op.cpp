#include "common/op.h"
#include "loss/cross_entropy.h"

namespace mmtk::loss {

Tensor cross_entropy_with_gradient(Tensor logits, Tensor labels, double label_smoothing, double rdrop) {
  const OpContext context("cross_entropy_with_gradient", logits);
  Params params = {};
  params.dtype = context.get_dtype(), params.label_smoothing = label_smoothing, params.rdrop = rdrop,
  params.passes = rdrop ? 2 : 1;
  params.logits =
      context.get_contiguous_data("logits", logits, logits.scalar_type(), {kAnySize, params.passes, kAnySize});
  params.token_count = logits.size(0), params.vocab_size = logits.size(2);
  params.labels = context.get_contiguous_data<int64_t>("labels", labels, ScalarType::Long, {params.token_count});
  Tensor losses = context.allocate({params.token_count, 2}, ScalarType::Float);
  params.losses = get_data<float>(losses);
  launch(params, context.get_stream());
  return losses;
}

MMTK_KERNELS(library) { library.impl("cross_entropy_with_gradient", TORCH_BOX(&cross_entropy_with_gradient)); }

}  // namespace mmtk::loss
