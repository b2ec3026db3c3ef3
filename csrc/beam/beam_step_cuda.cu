// A block reads a row of logits once, for its softmax denominator and each thread's maximum. Those maxima give a
// threshold that enough logits reach and few others do, so only a few threads read their logits again.
// A warp for each sentence then updates the beams.
#include "beam/beam_step.h"
#include "common/cuda.cuh"

namespace mmtk::beam {

constexpr int kThreads = 256, kPack = 8, kPacksInFlight = 5;

// Calls body(first token, values) for each of this thread's packs of N logits.
template <int N, class T, class Body>
__device__ __forceinline__ void for_each_pack(const T* logits, int size, Body body) {
  for (int start = threadIdx.x * N; start < size; start += kPacksInFlight * kThreads * N) {
    Pack<T, N> packs[kPacksInFlight];
    repeat<kPacksInFlight>([&](int p) { packs[p] = read_pack<N>(logits + min(start + p * kThreads * N, size - N)); });
    repeat<kPacksInFlight>([&](int p) {
      float values[N];
      repeat<N>([&](int i) { values[i] = static_cast<float>(packs[p].values[i]); });
      if (start + p * kThreads * N < size) body(start + p * kThreads * N, values);
    });
  }
}

// Ties go to the lower token.
__device__ __forceinline__ bool ranks_before(Candidate a, Candidate b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token);
}

// A value that at least `count` of the threads' maxima reach: the count-th highest among groups of threads.
__device__ float find_threshold(float thread_max, int count) {
  __shared__ float thread_maxima[kThreads], group_maxima[kThreads / 2], threshold;
  const int groups = count <= kWarpSize / 2 ? kWarpSize : kThreads / 2;
  thread_maxima[threadIdx.x] = thread_max;
  __syncthreads();
  if (threadIdx.x < groups) {
    for (int i = threadIdx.x; i < kThreads; i += groups) thread_max = fmaxf(thread_max, thread_maxima[i]);
    group_maxima[threadIdx.x] = thread_max;
  }
  __syncthreads();
  if (threadIdx.x < groups) {
    int rank = 0;
#pragma unroll 16
    for (int i = 0; i < groups; ++i)
      rank += ranks_before({group_maxima[i], i}, {thread_max, static_cast<int>(threadIdx.x)});
    if (rank == count - 1) threshold = thread_max;
  }
  __syncthreads();
  return threshold;
}

// Writes the row's candidates from the logits that reach the threshold. Fails if those are too few or too many.
template <int N, class T>
__device__ bool select_above_threshold(const Row& row, const T* logits, int size, float thread_max, float logsumexp) {
  __shared__ Candidate top_k_buffer[kThreads];
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  // One more than is needed, since a special token may be among the highest.
  const float threshold = find_threshold(thread_max, row.top_k + 1);
  if (thread_max >= threshold) {
    for_each_pack<N>(logits, size, [&](int first, const float (&values)[N]) {
      unsigned above_mask = 0;
      repeat<N>([&](int i) { above_mask |= unsigned{values[i] >= threshold} << i; });
      for (; above_mask; above_mask &= above_mask - 1) {
        const int token = first + __ffs(above_mask) - 1;
        if (!row.is_allowed(token)) continue;
        if (const int index = atomicAdd(&count, 1); index < kThreads)
          top_k_buffer[index] = {static_cast<float>(logits[token]), token};
      }
    });
  }
  __syncthreads();
  if (count < row.top_k || count > kThreads) return false;
  if (threadIdx.x < count) {
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += ranks_before(top_k_buffer[i], top_k_buffer[threadIdx.x]);
    if (rank < row.top_k) row.candidates[rank] = row.score_candidate(top_k_buffer[threadIdx.x], logsumexp);
  }
  return true;
}

// Fallback for many ties or many banned tokens: one pass per candidate. Returns the candidate count.
template <class T>
__device__ int select_iteratively(const Row& row, const T* logits, int size) {
  Candidate last = {INFINITY, -1};
  for (int candidate_count = 0; candidate_count < row.top_k; ++candidate_count) {
    Candidate best = {-INFINITY, 0};
    for (int token = threadIdx.x; token < size; token += kThreads) {
      const Candidate candidate = {static_cast<float>(logits[token]), token};
      if (candidate.score > best.score && ranks_before(last, candidate) && row.is_allowed(token)) best = candidate;
    }
    last.score = block_reduce(best.score, Max());
    if (last.score == -INFINITY) return candidate_count;
    // A float holds every token id exactly.
    last.token = -block_reduce(best.score == last.score ? -static_cast<float>(best.token) : -INFINITY, Max());
    if (threadIdx.x == 0) row.candidates[candidate_count] = last;
  }
  return row.top_k;
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads) select_top_k(const Params params) {
  const Row row(params, blockIdx.x);
  const T* logits = static_cast<const T*>(params.logits) + int64_t{blockIdx.x} * params.vocab_size;
  int candidate_count = 0;
  float logsumexp = 0;
  if (!row.is_inactive()) {
    RunningSoftmax softmax;
    for_each_pack<N>(logits, params.vocab_size, [&](int, const float (&values)[N]) { softmax.add(values); });
    logsumexp = compute_block_logsumexp(softmax);
    if (row.required_token >= 0) {
      if (threadIdx.x == 0)
        row.candidates[candidate_count++] = {static_cast<float>(logits[row.required_token]), row.required_token};
    } else if (select_above_threshold<N>(row, logits, params.vocab_size, softmax.row_max, logsumexp)) {
      return;
    } else {
      candidate_count = select_iteratively(row, logits, params.vocab_size);
    }
  }
  if (threadIdx.x == 0) row.finalize_candidates(candidate_count, logsumexp);
}

__global__ void __launch_bounds__(kWarpSize) update_beams_kernel(const Params params) {
  __shared__ BeamUpdate update;
  if (threadIdx.x == 0) select_beams(params, blockIdx.x, update);
  __syncwarp();
  reorder_sequences(params, blockIdx.x, update, threadIdx.x, kWarpSize);
}

void launch(const Params& params, Stream stream) {
  const unsigned sentence_count = params.active_count;
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_pack_size<kPack>(
        params.vocab_size,
        [&](auto pack) {
          launch_kernel(select_top_k<decltype(type), decltype(pack)::value>,
                                  sentence_count * params.beams_per_sentence, kThreads, stream, params);
        },
        params.logits);
  });
  launch_kernel(update_beams_kernel, sentence_count, kWarpSize, stream, params);
}

}  // namespace mmtk::beam
