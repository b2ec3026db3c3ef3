// Lets Python check that this library contains code for the current GPU before any op runs.
#include <cuda_runtime.h>

namespace {
__global__ void empty_kernel() {}
}  // namespace

// Returns CUDA's error message, or null on success. `architecture` receives the PTX version of the code, such as 80.
extern "C" __attribute__((visibility("default"))) const char* mmtk_probe_gpu(int* architecture) {
  cudaFuncAttributes attributes = {};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, empty_kernel);
  cudaGetLastError();  // or torch's next call would report it
  *architecture = attributes.ptxVersion;
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
