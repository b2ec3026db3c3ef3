// Definitions shared by an op's files. NAME.h declares Params and a launch function; NAME_op.cpp checks tensors
// and fills in Params; NAME_cpu.cpp and NAME_cuda.cu each define the launch, and include no torch header.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define MMTK_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MMTK_HOST_DEVICE inline
#endif

namespace mmtk {

enum class Dtype { Float32, BFloat16, Float16 };

using Stream = void*;  // a cudaStream_t; null on the CPU

template <class T>
MMTK_HOST_DEVICE T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
MMTK_HOST_DEVICE T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
MMTK_HOST_DEVICE T clamp(T value, T low, T high) {
  return value < low ? low : min(value, high);
}

}  // namespace mmtk
