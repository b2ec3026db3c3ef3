#include "common/threads.h"

#include "common/op.h"

namespace mmtk {

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kMinCostPerThread = 16384;
  torch::stable::parallel_for(0, count, ceil_div(kMinCostPerThread, std::max<int64_t>(cost, 1)), body);
}

int get_thread_count() { return torch::stable::get_num_threads(); }

}  // namespace mmtk
