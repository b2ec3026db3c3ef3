// Label-smoothed cross-entropy with R-Drop. Overwrites the logits with their gradient.
// The contract is in mmtk/ops/linear_cross_entropy.py.
#pragma once

#include "common/kernel.h"

namespace mmtk::loss {

constexpr int64_t kPad = 0;

struct Params {
  Dtype dtype;
  void* logits;           // [token_count, passes, vocab_size]
  const int64_t* labels;  // [token_count]
  float* losses;          // [token_count, 2]: the loss and the plain cross-entropy, each summed over the passes
  int64_t token_count;
  int passes, vocab_size;
  float label_smoothing, rdrop;

  MMTK_HOST_DEVICE bool is_valid_label(int64_t token) const {
    return labels[token] > kPad && labels[token] < vocab_size;
  }
};

// Statistics of one forward pass for one token. A `difference` is this pass's logit minus the other pass's.
struct PassStatistics {
  float logsumexp, label_logit, logit_sum;
  float expected_difference;  // under this pass's probabilities

  MMTK_HOST_DEVICE void add_losses(const Params& params, float* losses) const {
    const float cross_entropy = logsumexp - label_logit, uniform = logsumexp - logit_sum / params.vocab_size;
    // The two expected differences sum to the two KL divergences: the logsumexp terms cancel.
    losses[0] += (1 - params.label_smoothing) * cross_entropy + params.label_smoothing * uniform +
                 params.rdrop / 2 * expected_difference;
    losses[1] += cross_entropy;
  }

  // `Value` is a scalar or a vector over vocabulary entries. `is_label` is 1 or 0.
  template <class Value>
  MMTK_HOST_DEVICE Value compute_smoothed_gradient(const Params& params, Value probability, Value is_label) const {
    return probability - params.label_smoothing / params.vocab_size - (1 - params.label_smoothing) * is_label;
  }

  template <class Value>
  MMTK_HOST_DEVICE Value compute_gradient(const Params& params, Value probability, Value other_probability,
                                          Value difference, Value is_label) const {
    return compute_smoothed_gradient(params, probability, is_label) +
           params.rdrop / 2 * (probability - other_probability + probability * (difference - expected_difference));
  }
};

void launch(const Params& params, Stream stream);

}  // namespace mmtk::loss
