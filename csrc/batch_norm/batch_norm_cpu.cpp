// A task processes one chunk of rows for one vector of columns, whose coefficients stay in registers.
#include "batch_norm/batch_norm.h"
#include "common/simd.h"

namespace mmtk::batch_norm {
namespace {

struct Lane {
  using Value = Vec;

  static MMTK_INLINE Vec sigmoid(Vec x) {
    const Vec exp_neg_abs = exp(-max(x, -x));
    return (x > 0 ? splat(1) : exp_neg_abs) / (1 + exp_neg_abs);
  }
};

// One vector of columns, in one chunk.
template <class T, int Halves>
struct ChannelTile {
  static constexpr int kHalves = Halves;
  const Params& params;
  int64_t group, chunk, column;
  int count;

  MMTK_INLINE int64_t get_channel(int half) const { return half * params.out_channels + column; }
  MMTK_INLINE auto make_reader() const {
    return [this](const float* source) { return load(source + column, count); };
  }

  MMTK_INLINE Column<Lane, Halves> load_norm() const {
    Column<Lane, Halves> norm = {};
    norm.read_norm(params, group, make_reader());
    return norm;
  }

  // Accessors for arrays shaped like the input [rows, channels] and like the output [rows, out_channels].
  MMTK_INLINE Vec load_input(int64_t row, int half) const {
    return load(static_cast<const T*>(params.input) + row * Halves * params.out_channels + get_channel(half), count);
  }
  MMTK_INLINE void store_input_shaped(void* destination, int64_t row, int half, Vec value) const {
    store(static_cast<T*>(destination) + row * Halves * params.out_channels + get_channel(half), value, count);
  }
  MMTK_INLINE Vec load_output_shaped(const void* source, int64_t row) const {
    return load(static_cast<const T*>(source) + row * params.out_channels + column, count);
  }
  MMTK_INLINE void store_output_shaped(void* destination, int64_t row, Vec value) const {
    store(static_cast<T*>(destination) + row * params.out_channels + column, value, count);
  }

  // Calls body(row, its inputs).
  template <class Body>
  MMTK_INLINE void for_each_row(Body body) const {
    for (int64_t row = params.get_first_row(group, chunk), end = row + params.count_rows(chunk); row < end; ++row) {
      Vec x[Halves];
      for (int half = 0; half < Halves; ++half) x[half] = load_input(row, half);
      body(row, x);
    }
  }
};

// Each task copies the parameters, so that the compiler knows that no store aliases them.
template <class Body>
void for_each_tile(const Params& shared_params, Body body) {
  const int64_t vectors = ceil_div<int64_t>(shared_params.out_channels, kLanes);
  const int64_t cost = min(shared_params.rows, shared_params.rows_per_chunk) * 2 * kLanes;
  dispatch_dtype(shared_params.dtype, [&](auto type) {
    dispatch_halves(shared_params, [&](auto halves) {
      parallel_for(shared_params.groups * shared_params.chunk_count * vectors, cost, [&](int64_t begin, int64_t end) {
        const Params params = shared_params;
        for (int64_t task = begin; task < end; ++task) {
          const int64_t chunk = task / vectors, column = task % vectors * kLanes;
          const int count = static_cast<int>(min<int64_t>(kLanes, params.out_channels - column));
          const auto run_tile = [&](int lanes) __attribute__((always_inline, flatten)) {
            body(ChannelTile<decltype(type), decltype(halves)::value>{params, chunk / params.chunk_count,
                                                                      chunk % params.chunk_count, column, lanes});
          };
          count == kLanes ? run_tile(kLanes) : run_tile(count & (kLanes - 1));
        }
      });
    });
  });
}

struct SerialSum {
  int64_t chunk_count;

  template <class Term>
  float operator()(Term term) const {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunk_count; ++chunk) sum += term(chunk);
    return static_cast<float>(sum);
  }
};

}  // namespace

int64_t get_min_rows_per_chunk() { return 512; }

void launch_statistics(const Params& params, const RunningStatistics& running, Stream) {
  for_each_tile(params, [](auto tile) {
    for (int half = 0; half < tile.kHalves; ++half) {
      const Vec shift = tile.load_input(tile.params.get_first_row(tile.group, tile.chunk), half);
      Vec sum = {}, squares = {};
      tile.for_each_row([&](int64_t row, const auto&) {
        const Vec deviation = tile.load_input(row, half) - shift;
        sum += deviation, squares += deviation * deviation;
      });
      for (int i = 0; i < tile.count; ++i) {
        store_moments(tile.params, tile.group, tile.chunk, tile.get_channel(half) + i, shift[i], sum[i], squares[i]);
      }
    }
  });
  for (int64_t channel = 0; channel < params.count_channels(); ++channel) {
    reduce_moments(params, running, channel, true, SerialSum{params.chunk_count});
  }
}

void launch_forward(const Params& params, const void* shortcut, void* output, Stream) {
  for_each_tile(params, [=](auto tile) {
    const auto norm = tile.load_norm();
    tile.for_each_row([&, shortcut, output](int64_t row, const auto& x) {
      tile.store_output_shaped(output, row,
                               norm.compute_output(x, shortcut ? tile.load_output_shaped(shortcut, row) : Vec{}));
    });
  });
}

void launch_backward(const Params& params, const Gradients& gradients, Stream) {
  for_each_tile(params, [gradients](auto tile) {
    constexpr int kHalves = decltype(tile)::kHalves;
    const auto norm = tile.load_norm();
    Vec sums[2][kHalves] = {};
    tile.for_each_row([&](int64_t row, const auto& x) {
      norm.add_gradient(x, tile.load_output_shaped(gradients.output, row), sums);
    });
    for (int moment = 0; moment < 2; ++moment) {
      float* const destination = tile.params.get_partial_sums(tile.group, tile.chunk, moment);
      for (int half = 0; half < kHalves; ++half)
        store(destination + tile.get_channel(half), sums[moment][half], tile.count);
    }
  });
  for (int64_t channel = 0; channel < params.count_channels(); ++channel)
    reduce_gradients(params, gradients, channel, true, SerialSum{params.chunk_count});
  for_each_tile(params, [gradients](auto tile) {
    constexpr int kHalves = decltype(tile)::kHalves;
    auto norm = tile.load_norm();
    norm.read_corrections(tile.params, gradients, tile.group, tile.make_reader());
    tile.for_each_row([&, gradients](int64_t row, const auto& x) {
      Vec gradient[kHalves];
      norm.backward_input(x, tile.load_output_shaped(gradients.output, row), gradient);
      for (int half = 0; half < kHalves; ++half) tile.store_input_shaped(gradients.input, row, half, gradient[half]);
    });
  });
}

}  // namespace mmtk::batch_norm
