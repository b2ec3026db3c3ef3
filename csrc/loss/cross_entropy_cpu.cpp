#include "common/simd.h"
#include "loss/cross_entropy.h"

namespace mmtk::loss {

template <class T, int Passes>
void compute_token_gradient(const Params params, int64_t token, ScratchBuffer (&scratch)[2]) {
  const int size = params.vocab_size, label = params.labels[token];
  T* logits = static_cast<T*>(params.logits) + token * Passes * size;
  float* losses = params.losses + 2 * token;
  losses[0] = losses[1] = 0;
  if (!params.is_valid_label(token)) return void(std::memset(static_cast<void*>(logits), 0, Passes * size * sizeof(T)));

  PassStatistics passes[Passes];
  float *exponentials[Passes], normalizers[Passes];  // probability = exponential * normalizer
  for (int p = 0; p < Passes; ++p) {
    const T *pass_logits = logits + p * size, *other_logits = logits + (Passes - 1 - p) * size;
    const float row_max = reduce_max(pass_logits, size);
    exponentials[p] = scratch[p].reserve(size);
    Vec row_sum = {}, logit_sum = {}, difference_sum = {};
    for_each_vector(size, [&](int64_t i, int count) {
      const Vec logit = load(pass_logits + i, count), exponential = mask_lanes(exp(logit - row_max), count, 0);
      store(exponentials[p] + i, exponential);
      row_sum += exponential, logit_sum += logit;
      if (Passes == 2) difference_sum += exponential * (logit - load(other_logits + i, count));
    });
    normalizers[p] = 1 / sum_lanes(row_sum);
    passes[p] = {row_max - std::log(normalizers[p]), load(pass_logits + label, 1)[0], sum_lanes(logit_sum),
                 sum_lanes(difference_sum) * normalizers[p]};
    passes[p].add_losses(params, losses);
  }
  for_each_vector(size, [&](int64_t i, int count) {
    const Vec is_label = get_lane_indices() == static_cast<int>(label - i) ? splat(1) : Vec{};
    const Vec first = load(exponentials[0] + i) * normalizers[0];
    if constexpr (Passes == 1) {
      store(logits + i, passes[0].compute_smoothed_gradient(params, first, is_label), count);
    } else {
      const Vec second = load(exponentials[1] + i) * normalizers[1];
      const Vec difference = load(logits + i, count) - load(logits + size + i, count);
      store(logits + i, passes[0].compute_gradient(params, first, second, difference, is_label), count);
      store(logits + size + i, passes[1].compute_gradient(params, second, first, -difference, is_label), count);
    }
  });
}

void launch(const Params& params, Stream) {
  dispatch_dtype(params.dtype, [&](auto type) {
    using T = decltype(type);
    parallel_for(params.token_count, params.vocab_size, [&](int64_t begin, int64_t end) {
      ScratchBuffer scratch[2];
      for (int64_t token = begin; token < end; ++token) {
        (params.passes == 1 ? compute_token_gradient<T, 1> : compute_token_gradient<T, 2>)(params, token, scratch);
      }
    });
  });
}

}  // namespace mmtk::loss
