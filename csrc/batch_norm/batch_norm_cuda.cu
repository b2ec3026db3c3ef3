// A block processes one chunk of a group's rows and one tile of columns. Each thread has N adjacent columns, so their
// coefficients stay in registers while it iterates over the rows.
#include "batch_norm/batch_norm.h"
#include "common/cuda.cuh"

namespace mmtk::batch_norm {
namespace {

constexpr int kThreads = 256, kReductionThreads = 64;
constexpr int kInputsPerThread = 8;  // per row, if out_channels is a multiple of the pack size
constexpr int kRowsInFlight = 4;     // concurrent loads, to saturate the memory bandwidth

struct Lane {
  using Value = float;

  static __device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
};

// The reductions run in descending order: they start on the rows that the previous kernel left in the L2 cache, and
// end on the rows that the next kernel reads first.
enum class Order { Ascending, Descending };

template <class T, int Halves, int N>
struct RowIterator {
  // A thread's columns of one row, in the storage dtype. `auxiliary` is from an array of the output's shape.
  struct Row {
    Pack<T, N> input[Halves], auxiliary;
  };

  const Params& params;
  const int64_t group, chunk, column;

  __device__ RowIterator(const Params& params, Order order)
      : params(params),
        group(order == Order::Ascending ? blockIdx.z : gridDim.z - 1 - blockIdx.z),
        chunk(order == Order::Ascending ? blockIdx.x : gridDim.x - 1 - blockIdx.x),
        column((int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * N) {}

  __device__ bool is_in_bounds() const { return column < params.out_channels; }
  __device__ int64_t get_input_offset(int64_t row, int half) const {
    return (row * Halves + half) * params.out_channels + column;
  }
  __device__ int64_t get_output_offset(int64_t row) const { return row * params.out_channels + column; }
  __device__ const T* get_input() const { return static_cast<const T*>(params.input); }

  __device__ void read_norms(Column<Lane, Halves> (&norms)[N]) const {
    repeat<N>(
        [&](int i) { norms[i].read_norm(params, group, [&](const float* source) { return source[column + i]; }); });
  }

  // Calls body(row, inputs [N][Halves], auxiliary values [N]). The latter are zero if `auxiliary` is null.
  template <class Body>
  __device__ __forceinline__ void for_each_row(const void* auxiliary, Body body) const {
    const int64_t end = params.get_first_row(group, chunk) + params.count_rows(chunk), step = blockDim.y;
    int64_t row = params.get_first_row(group, chunk) + threadIdx.y;
    for (; row + (kRowsInFlight - 1) * step < end; row += kRowsInFlight * step)
      process_rows<kRowsInFlight>(row, auxiliary, body);
    for (; row < end; row += step) process_rows<1>(row, auxiliary, body);
  }

  // All loads come first: the compiler could not move one above a store.
  template <int Count, class Body>
  __device__ __forceinline__ void process_rows(int64_t first, const void* auxiliary, Body body) const {
    Row rows[Count] = {};
    repeat<Count>([&](int k) {
      const int64_t row = first + k * blockDim.y;
      repeat<Halves>([&](int half) { rows[k].input[half] = read_pack<N>(get_input() + get_input_offset(row, half)); });
      if (auxiliary) rows[k].auxiliary = read_pack<N>(static_cast<const T*>(auxiliary) + get_output_offset(row));
    });
    repeat<Count>([&](int k) {
      float x[N][Halves], auxiliary_values[N];
      repeat<N>([&](int i) {
        repeat<Halves>([&](int half) { x[i][half] = static_cast<float>(rows[k].input[half].values[i]); });
        auxiliary_values[i] = static_cast<float>(rows[k].auxiliary.values[i]);
      });
      body(first + k * blockDim.y, x, auxiliary_values);
    });
  }

  // Reduces `sums` over threadIdx.y, and calls body(channel, first sum, second sum) once for each channel.
  template <class Body>
  __device__ void reduce_block(const float (&sums)[N][2][Halves], Body body) const {
    __shared__ float shared[N][2][Halves][kThreads];
    const unsigned thread_index = threadIdx.y * blockDim.x + threadIdx.x;
    repeat<N * 2 * Halves>([&](int k) {
      const int i = k / (2 * Halves), moment = k / Halves % 2, half = k % Halves;
      shared[i][moment][half][thread_index] = sums[i][moment][half];
    });
    __syncthreads();
    for (unsigned k = threadIdx.y; is_in_bounds() && k < N * Halves; k += blockDim.y) {
      const auto& column_sums = shared[k / Halves];
      float first = 0, second = 0;
      for (unsigned thread = threadIdx.x; thread < blockDim.x * blockDim.y; thread += blockDim.x) {
        first += column_sums[0][k % Halves][thread], second += column_sums[1][k % Halves][thread];
      }
      body(get_input_offset(0, k % Halves) + k / Halves, first, second);
    }
  }
};

template <class T, int Halves, int N>
__global__ void __launch_bounds__(kThreads) sum_moments(const Params params) {
  const RowIterator<T, Halves, N> iterator(params, Order::Descending);
  const T* const shifts =
      iterator.get_input() + params.get_first_row(iterator.group, iterator.chunk) * params.count_channels();
  float sums[N][2][Halves] = {};
  if (iterator.is_in_bounds()) {
    float shift[Halves][N];
    repeat<Halves>([&](int half) { load_pack(shifts + iterator.get_input_offset(0, half), shift[half]); });
    iterator.for_each_row(nullptr, [&](int64_t, const auto& x, const auto&) {
      repeat<N * Halves>([&](int k) {
        const int i = k / Halves, half = k % Halves;
        const float deviation = x[i][half] - shift[half][i];
        sums[i][0][half] += deviation, sums[i][1][half] += deviation * deviation;
      });
    });
  }
  iterator.reduce_block(sums, [&](int64_t channel, float sum, float squares) {
    store_moments(params, iterator.group, iterator.chunk, channel, static_cast<float>(shifts[channel]), sum, squares);
  });
}

template <class T, int Halves, int N>
__global__ void __launch_bounds__(kThreads) write_output(const Params params, const void* shortcut, void* outputs) {
  const RowIterator<T, Halves, N> iterator(params, Order::Ascending);
  if (!iterator.is_in_bounds()) return;
  Column<Lane, Halves> norms[N];
  iterator.read_norms(norms);
  iterator.for_each_row(Halves == 1 ? shortcut : nullptr, [&](int64_t row, const auto& x, const auto& shortcut_data) {
    float output[N];
    repeat<N>([&](int i) { output[i] = norms[i].compute_output(x[i], shortcut_data[i]); });
    store_pack(static_cast<T*>(outputs) + iterator.get_output_offset(row), output);
  });
}

template <class T, int Halves, int N>
__global__ void __launch_bounds__(kThreads) sum_gradients(const Params params, const Gradients gradients) {
  const RowIterator<T, Halves, N> iterator(params, Order::Descending);
  float sums[N][2][Halves] = {};
  if (iterator.is_in_bounds()) {
    Column<Lane, Halves> norms[N];
    iterator.read_norms(norms);
    iterator.for_each_row(gradients.output, [&](int64_t, const auto& x, const auto& grad_output) {
      repeat<N>([&](int i) { norms[i].add_gradient(x[i], grad_output[i], sums[i]); });
    });
  }
  iterator.reduce_block(sums, [&](int64_t channel, float grad_sum, float grad_dot) {
    params.get_partial_sums(iterator.group, iterator.chunk, 0)[channel] = grad_sum,
                                                            params.get_partial_sums(iterator.group, iterator.chunk,
                                                                                    1)[channel] = grad_dot;
  });
}

template <class T, int Halves, int N>
__global__ void __launch_bounds__(kThreads) write_input_gradient(const Params params, const Gradients gradients) {
  const RowIterator<T, Halves, N> iterator(params, Order::Ascending);
  if (!iterator.is_in_bounds()) return;
  Column<Lane, Halves> norms[N];
  iterator.read_norms(norms);
  repeat<N>([&](int i) {
    norms[i].read_corrections(params, gradients, iterator.group,
                              [&](const float* source) { return source[iterator.column + i]; });
  });
  iterator.for_each_row(gradients.output, [&](int64_t row, const auto& x, const auto& grad_output) {
    float by_half[Halves][N];
    repeat<N>([&](int i) {
      float gradient[Halves];
      norms[i].backward_input(x[i], grad_output[i], gradient);
      repeat<Halves>([&](int half) { by_half[half][i] = gradient[half]; });
    });
    repeat<Halves>([&](int half) {
      store_pack(static_cast<T*>(gradients.input) + iterator.get_input_offset(row, half), by_half[half]);
    });
  });
}

// The reduction kernels use one block per channel.
struct BlockSum {
  int64_t chunk_count;

  template <class Term>
  __device__ float operator()(Term term) const {
    float sum = 0;
    for (int64_t chunk = threadIdx.x; chunk < chunk_count; chunk += blockDim.x) sum += term(chunk);
    return block_reduce(sum, Sum());
  }
};

__global__ void reduce_moments_kernel(const Params params, const RunningStatistics running) {
  reduce_moments(params, running, blockIdx.x, threadIdx.x == 0, BlockSum{params.chunk_count});
}

__global__ void reduce_gradients_kernel(const Params params, const Gradients gradients) {
  reduce_gradients(params, gradients, blockIdx.x, threadIdx.x == 0, BlockSum{params.chunk_count});
}

// The kernels for one type and pack size, and their launch.
template <class T, int Halves, int N>
struct KernelLauncher {
  const Params& params;
  Stream stream;

  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, Arguments... arguments) const {
    constexpr int64_t kMaxTileColumns = 2 * kWarpSize;
    const int64_t columns = params.out_channels / N, tiles = ceil_div(columns, kMaxTileColumns),
                  tile = ceil_div(columns, tiles);
    launch_kernel(kernel, dim3(params.chunk_count, tiles, params.groups), dim3(tile, kThreads / tile), stream, params,
                  arguments...);
  }

  void launch_statistics(const RunningStatistics& running) const {
    launch(sum_moments<T, Halves, N>);
    launch_kernel(reduce_moments_kernel, params.count_channels(), kReductionThreads, stream, params, running);
  }

  void launch_forward(const void* shortcut, void* output) const {
    launch(write_output<T, Halves, N>, shortcut, output);
  }

  void launch_backward(const Gradients& gradients) const {
    launch(sum_gradients<T, Halves, N>, gradients);
    launch_kernel(reduce_gradients_kernel, params.count_channels(), kReductionThreads, stream, params, gradients);
    launch(write_input_gradient<T, Halves, N>, gradients);
  }
};

template <class Body>
void dispatch_launcher(const Params& params, const void* auxiliary, Stream stream, Body body) {
  dispatch_dtype(params.dtype, [&](auto type) {
    dispatch_halves(params, [&](auto halves) {
      using Halves = decltype(halves);
      const auto run = [&](auto pack) {
        body(KernelLauncher<decltype(type), Halves::value, decltype(pack)::value>{params, stream});
      };
      dispatch_pack_size<kInputsPerThread / Halves::value>(params.out_channels, run, params.input, auxiliary);
    });
  });
}

}  // namespace

int64_t get_min_rows_per_chunk() { return 64; }

void launch_statistics(const Params& params, const RunningStatistics& running, Stream stream) {
  dispatch_launcher(params, nullptr, stream, [&](auto launcher) { launcher.launch_statistics(running); });
}

void launch_forward(const Params& params, const void* shortcut, void* output, Stream stream) {
  dispatch_launcher(params, shortcut, stream, [&](auto launcher) { launcher.launch_forward(shortcut, output); });
}

void launch_backward(const Params& params, const Gradients& gradients, Stream stream) {
  dispatch_launcher(params, gradients.output, stream, [&](auto launcher) { launcher.launch_backward(gradients); });
}

}  // namespace mmtk::batch_norm
