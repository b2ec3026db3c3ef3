// Tensor-core tiles, with their alignment rules. A fragment is opaque, so here lane 0 holds all of it.
#pragma once

#include <type_traits>

#include "cuda_runtime.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  float tile[16][16];
};

template <class Visit>
void for_each_element(Visit visit) {
  if (emulator::current % 32) return;
  for (int row = 0; row < 16; ++row)
    for (int column = 0; column < 16; ++column) visit(row, column);
}

template <class T>
void check_layout(const T* tile, unsigned stride) {
  emulator::check_condition(reinterpret_cast<uintptr_t>(tile) % 32 == 0 && stride * sizeof(T) % 16 == 0,
                            "expected a 32-byte aligned tile with a stride that is a multiple of 16 bytes");
}

template <class Fragment>
void fill_fragment(Fragment& destination, float value) {
  for_each_element([&](int row, int column) { destination.tile[row][column] = value; });
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& destination, const T* source, unsigned stride) {
  check_layout(source, stride);
  for_each_element([&](int row, int column) {
    destination.tile[row][column] =
        source[std::is_same_v<Layout, row_major> ? row * stride + column : column * stride + row];
  });
}

template <class Sum, class A, class B>
void mma_sync(Sum& result, const A& a, const B& b, const Sum& start) {
  for_each_element([&](int row, int column) {
    float sum = start.tile[row][column];
    for (int k = 0; k < 16; ++k) sum += a.tile[row][k] * b.tile[k][column];
    result.tile[row][column] = sum;
  });
}

template <class Fragment>
void store_matrix_sync(float* destination, const Fragment& source, unsigned stride, layout_t) {
  check_layout(destination, stride);
  for_each_element([&](int row, int column) { destination[row * stride + column] = source.tile[row][column]; });
}

}  // namespace nvcuda::wmma
