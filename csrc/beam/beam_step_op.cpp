#include "beam/beam_step.h"
#include "common/op.h"

namespace mmtk::beam {

std::tuple<Tensor, Tensor> beam_step(Tensor logits, Tensor active_indices, std::optional<Tensor> forced_tokens,
                                     Tensor status, Tensor scores, Tensor sequences, Tensor finished_scores,
                                     Tensor finished_sequences, double length_penalty, int64_t no_repeat_ngram_size) {
  const OpContext context("beam_step", logits);
  Params params = {};
  params.dtype = context.get_dtype(), params.length_penalty = length_penalty,
  params.no_repeat_ngram_size = no_repeat_ngram_size;
  params.logits = context.get_contiguous_data("logits", logits, logits.scalar_type(), {kAnySize, kAnySize});
  params.active_indices =
      context.get_contiguous_data<int64_t>("active_indices", active_indices, ScalarType::Long, {kAnySize});
  params.sequences =
      context.get_contiguous_data<int32_t>("sequences", sequences, ScalarType::Int, {kAnySize, kAnySize, kAnySize});
  params.active_count = active_indices.size(0), params.vocab_size = logits.size(1);
  params.sentence_count = sequences.size(0), params.beam_size = sequences.size(1), params.max_steps = sequences.size(2);
  params.finished_sequences = context.get_contiguous_data<int32_t>(
      "finished_sequences", finished_sequences, ScalarType::Int, {params.sentence_count, kAnySize, params.max_steps});
  params.num_return_sequences = finished_sequences.size(1);
  MMTK_CHECK(context,
             0 < params.num_return_sequences && params.num_return_sequences <= params.beam_size &&
                 params.beam_size <= kMaxBeamSize,
             "expected 0 < num_return_sequences <= beam_size <= 64, got ", params.num_return_sequences, " and ",
             params.beam_size);
  MMTK_CHECK(context, 0 < params.active_count && params.active_count <= params.sentence_count, "expected 1 to ",
             params.sentence_count, " active_indices, got ", params.active_count);
  MMTK_CHECK(context, params.vocab_size > kEos && length_penalty >= 0, "expected vocab_size > ", kEos,
             " and length_penalty >= 0, got ", params.vocab_size, " and ", length_penalty);
  params.beams_per_sentence = logits.size(0) == params.active_count ? 1 : params.beam_size;
  MMTK_CHECK(context, logits.size(0) == params.active_count * params.beams_per_sentence, "expected logits with ",
             params.active_count, " or ", params.active_count * params.beam_size, " rows, got ", logits.size(0));
  params.forced_tokens =
      context.get_contiguous_data<int64_t>("forced_tokens", forced_tokens, ScalarType::Long, {params.active_count});
  params.status = context.get_contiguous_data<Status>("status", status, ScalarType::Int, {params.sentence_count, 5});
  params.scores = context.get_contiguous_data<float>("scores", scores, ScalarType::Float,
                                                     {params.sentence_count, params.beam_size});
  params.finished_scores = context.get_contiguous_data<float>("finished_scores", finished_scores, ScalarType::Float,
                                                              {params.sentence_count, params.num_return_sequences});

  Tensor candidates = context.allocate({logits.size(0), params.beam_size + 1, 2}, ScalarType::Int);
  Tensor tokens = context.allocate({params.active_count * params.beam_size}, ScalarType::Long);
  Tensor parents = context.allocate({params.active_count * params.beam_size}, ScalarType::Long);
  params.candidates = get_data<Candidate>(candidates), params.tokens = get_data<int64_t>(tokens),
  params.parents = get_data<int64_t>(parents);
  launch(params, context.get_stream());
  return {tokens, parents};
}

MMTK_KERNELS(library) { library.impl("beam_step", TORCH_BOX(&beam_step)); }

}  // namespace mmtk::beam
