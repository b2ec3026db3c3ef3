// The two warp-wide matrix instructions that the attention kernels use. A word holds two 16-bit values, and in an
// 8 x 8 matrix lane L holds columns 2 (L % 4) and 2 (L % 4) + 1 of row L / 4.
#pragma once

#include "common/cuda.cuh"

namespace mmtk {

// GPUs before Ampere have no bfloat16 tensor cores, and mmtk never selects that dtype on them.
template <class T>
constexpr bool kHasTensorCores =
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    std::is_same_v<T, __half>;
#else
    true;
#endif

#ifdef __CUDACC__

// c (16 x 8) += a (16 x 16) * transposed(b (8 x 16)). The 8 x 8 blocks of `a` are in column-major order.
template <class T>
__device__ __forceinline__ void multiply_accumulate(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ >= 800
#define MMTK_MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, __half>) {
    MMTK_MMA("f16");
  } else {
    MMTK_MMA("bf16");
  }
#undef MMTK_MMA
#else
  if constexpr (!kHasTensorCores<T>) __trap();
#pragma unroll
  for (int k = 0; k < 2; ++k) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(b[k]));
  }
#endif
}

__device__ __forceinline__ uint32_t transpose_8x8(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

#endif  // otherwise tests/ops/emulator defines them

}  // namespace mmtk
