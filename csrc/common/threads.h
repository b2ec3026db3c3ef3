// Parallel loops on torch's thread pool, for kernels that include no torch header.
#pragma once

#include <cstdint>
#include <functional>

namespace mmtk {

// Calls body(begin, end) on chunks of [0, count). `cost` estimates the values accessed per item: small
// workloads run on the calling thread.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)>& body);

int get_thread_count();

}  // namespace mmtk
