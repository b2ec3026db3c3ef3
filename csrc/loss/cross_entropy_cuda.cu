// A block processes one token and reads its logits twice: for their sums, then to overwrite them with their gradient.
#include "common/cuda.cuh"
#include "loss/cross_entropy.h"

namespace mmtk::loss {

constexpr int kThreads = 256, kPack = 8;

template <class T, int N, int Passes>
__device__ PassStatistics compute_pass_statistics(const T* pass_logits, const T* other_logits, int size, int label) {
  RunningSoftmax softmax;
  float logit_sum = 0, difference_sum = 0;  // difference_sum is scaled like softmax.row_sum
  for (int column = threadIdx.x * N; column < size; column += kThreads * N) {
    float logits[N], other_values[N];
    load_pack(pass_logits + column, logits);
    const float previous_max = softmax.row_max;
    softmax.add(logits);
    for (int i = 0; i < N; ++i) logit_sum += logits[i];
    if (Passes == 2) {
      load_pack(other_logits + column, other_values);
      difference_sum *= __expf(previous_max - softmax.row_max);
      for (int i = 0; i < N; ++i) difference_sum += __expf(logits[i] - softmax.row_max) * (logits[i] - other_values[i]);
    }
  }
  // Read before the barriers below, after which another thread may overwrite it.
  const float label_logit = static_cast<float>(pass_logits[label]);
  const float logsumexp = compute_block_logsumexp(softmax);
  const float expected_difference =
      Passes == 2 ? block_reduce(difference_sum * __expf(softmax.row_max - logsumexp), Sum()) : 0;
  return {logsumexp, label_logit, block_reduce(logit_sum, Sum()), expected_difference};
}

template <class T, int N, int Passes>
__global__ void __launch_bounds__(kThreads) compute_token_gradient(const Params params) {
  const int64_t token = blockIdx.x;
  const int size = params.vocab_size, label = params.labels[token];
  const bool is_valid = params.is_valid_label(token);
  T* logits = static_cast<T*>(params.logits) + token * Passes * size;
  PassStatistics passes[Passes] = {};
  float losses[2] = {};
  for (int p = 0; is_valid && p < Passes; ++p) {
    passes[p] = compute_pass_statistics<T, N, Passes>(logits + p * size, logits + (Passes - 1 - p) * size, size, label);
    passes[p].add_losses(params, losses);
  }
  if (threadIdx.x == 0) params.losses[2 * token] = losses[0], params.losses[2 * token + 1] = losses[1];

  for (int column = threadIdx.x * N; column < size; column += kThreads * N) {
    float values[Passes][N], gradients[Passes][N] = {};
    for (int p = 0; p < Passes; ++p) load_pack(logits + p * size + column, values[p]);
    for (int i = 0; is_valid && i < N; ++i) {
      const float is_label = column + i == label, first = __expf(values[0][i] - passes[0].logsumexp);
      if constexpr (Passes == 1) {
        gradients[0][i] = passes[0].compute_smoothed_gradient(params, first, is_label);
      } else {
        const float second = __expf(values[1][i] - passes[1].logsumexp), difference = values[0][i] - values[1][i];
        gradients[0][i] = passes[0].compute_gradient(params, first, second, difference, is_label);
        gradients[1][i] = passes[1].compute_gradient(params, second, first, -difference, is_label);
      }
    }
    for (int p = 0; p < Passes; ++p) store_pack(logits + p * size + column, gradients[p]);
  }
}

void launch(const Params& params, Stream stream) {
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_pack_size<kPack>(
        params.vocab_size,
        [&](auto pack) {
          using T = decltype(type);
          constexpr int N = decltype(pack)::value;
          const auto kernel = params.passes == 1 ? compute_token_gradient<T, N, 1> : compute_token_gradient<T, N, 2>;
          launch_kernel(kernel, static_cast<unsigned>(params.token_count), kThreads, stream, params);
        },
        params.logits);
  });
}

}  // namespace mmtk::loss
