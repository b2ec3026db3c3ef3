// Enough of CUDA to run csrc's kernels on a CPU: a block's threads are fibers that yield at each barrier.
// This checks a kernel's arithmetic, indexing and barriers. It says nothing about speed, and little about races.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __expf expf
#define __logf logf

using std::max;
using std::min;

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace emulator {

constexpr size_t kStackBytes = 128 << 10;

struct Barrier {
  unsigned thread_count = 0, arrived_count = 0, generation = 0;
  void release_if_complete() {
    if (arrived_count == thread_count) arrived_count = 0, ++generation;
  }
};

struct Thread {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool finished;
  uint64_t shuffle_value;  // the operand of a pending shuffle
};

inline ucontext_t scheduler;
inline std::vector<Thread> threads(1024);
inline Barrier block_barrier, warp_barriers[32];
inline unsigned current, block_count, event_count;
inline std::function<void()> kernel_body;

inline void check_condition(bool condition, const char* message) {
  if (!condition) std::fprintf(stderr, "emulated CUDA: %s\n", message), std::abort();
}

inline void wait_at(Barrier& barrier) {
  const unsigned generation = barrier.generation;
  ++barrier.arrived_count, ++event_count;
  barrier.release_if_complete();
  // The last thread to arrive also yields, so that threads leave a barrier in the scheduler's order.
  do swapcontext(&threads[current].context, &scheduler);
  while (barrier.generation == generation);
  ++event_count;
}

inline void thread_main() {
  kernel_body();
  threads[current].finished = true, ++event_count;
  for (Barrier* barrier : {&block_barrier, &warp_barriers[current / 32]})
    --barrier->thread_count, barrier->release_if_complete();
}

inline void run_block() {
  const unsigned count = blockDim.x * blockDim.y * blockDim.z;
  block_barrier = {count};
  for (unsigned warp = 0; warp * 32 < count; ++warp) warp_barriers[warp] = {min(32u, count - warp * 32)};
  for (unsigned i = 0; i < count; ++i) {
    Thread& thread = threads[i];
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack.get(), 0, kStackBytes};
    thread.context.uc_link = &scheduler;
    thread.finished = false;
    makecontext(&thread.context, thread_main, 0);
  }
  // Every other block runs its threads last to first, so that a missing barrier is detected in either order.
  const bool reversed = block_count++ % 2;
  while (block_barrier.thread_count) {
    const unsigned previous_event_count = event_count;
    for (unsigned index = 0; index < count; ++index) {
      current = reversed ? count - 1 - index : index;
      threadIdx = {current % blockDim.x, current / blockDim.x % blockDim.y, current / (blockDim.x * blockDim.y)};
      if (!threads[current].finished) swapcontext(&scheduler, &threads[current].context);
    }
    check_condition(event_count != previous_event_count, "deadlock: threads wait at different barriers");
  }
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait_at(emulator::block_barrier); }
inline void __syncwarp() { emulator::wait_at(emulator::warp_barriers[emulator::current / 32]); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  using namespace emulator;
  check_condition(warp_barriers[current / 32].thread_count == 32, "expected all 32 lanes in a shuffle");
  std::memcpy(&threads[current].shuffle_value, &value, sizeof value);
  __syncwarp();
  std::memcpy(&value, &threads[current / 32 * 32 + lane % 32].shuffle_value, sizeof value);
  __syncwarp();
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, emulator::current % 32 ^ lanes);
}

template <class T>
T atomicAdd(T* address, T value) {
  const T previous = *address;
  *address += value;
  return previous;
}

namespace mmtk {

// See csrc/common/warp_matrix.cuh.
template <class T>
void multiply_accumulate(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  static T a_values[32][32][4][2], b_values[32][32][2][2];  // by warp, lane, word and half
  const unsigned warp = emulator::current / 32, lane = emulator::current % 32;
  emulator::check_condition(emulator::warp_barriers[warp].thread_count == 32,
                            "expected all 32 lanes in a matrix product");
  std::memcpy(a_values[warp][lane], a, sizeof a), std::memcpy(b_values[warp][lane], b, sizeof b);
  __syncwarp();
  for (int element = 0; element < 4; ++element) {
    const int column = lane % 4 * 2 + element % 2;
    for (int k = 0; k < 16; ++k) {
      c[element] += static_cast<float>(a_values[warp][lane / 4 * 4 + k % 8 / 2][k / 8 * 2 + element / 2][k % 2]) *
                    static_cast<float>(b_values[warp][column * 4 + k % 8 / 2][k / 8][k % 2]);
    }
  }
  __syncwarp();
}

inline uint32_t transpose_8x8(uint32_t word) {
  static uint16_t matrices[32][8][8];
  const unsigned row = emulator::current % 32 / 4, column = emulator::current % 4 * 2;
  auto& matrix = matrices[emulator::current / 32];
  std::memcpy(&matrix[row][column], &word, sizeof word);
  __syncwarp();
  word = matrix[column][row] | uint32_t{matrix[column + 1][row]} << 16;
  __syncwarp();
  return word;
}

}  // namespace mmtk

inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline void __trap() { std::abort(); }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  gridDim = config->gridDim, blockDim = config->blockDim;
  if (blockDim.x * blockDim.y * blockDim.z > 1024 || gridDim.y > 65535 || gridDim.z > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  emulator::kernel_body = [&] { kernel(arguments...); };
  for (unsigned z = 0; z < gridDim.z; ++z)
    for (unsigned y = 0; y < gridDim.y; ++y)
      for (unsigned x = 0; x < gridDim.x; ++x) blockIdx = {x, y, z}, emulator::run_block();
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
