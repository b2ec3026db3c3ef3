// Tensor checks and registration for the *_op.cpp files, which are compiled into both the CPU and the CUDA library.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <tuple>

#include "common/kernel.h"

// The schemas are in mmtk/ops, beside each op's reference.
#ifdef USE_CUDA
#define MMTK_KERNELS(library) STABLE_TORCH_LIBRARY_IMPL(mmtk, CUDA, library)
#else
#define MMTK_KERNELS(library) STABLE_TORCH_LIBRARY_IMPL(mmtk, CPU, library)
#endif

// Throws an error that names the op. The message arguments are evaluated only if `condition` is false.
#define MMTK_CHECK(context, condition, ...) \
  STD_TORCH_CHECK(condition, "mmtk::", (context).get_name(), ": ", __VA_ARGS__)

namespace mmtk {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = std::initializer_list<int64_t>;

constexpr int64_t kAnySize = -1;

// Formats sizes as "[*, 8, 256]", where * is kAnySize.
template <class Sizes>
__attribute__((cold)) std::string format_shape(const Sizes& sizes) {
  std::string text;
  for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + (size == kAnySize ? "*" : std::to_string(size));
  return "[" + text + "]";
}

__attribute__((cold)) inline std::string format_device(const Tensor& tensor) {
  return tensor.is_cuda() ? "cuda:" + std::to_string(tensor.get_device_index()) : "cpu";
}

// One invocation of an op: makes the device of `first` current, and checks that every other tensor is on it.
class OpContext {
 public:
  OpContext(const char* op_name, const Tensor& first) : name_(op_name), first_(first) {
#ifdef USE_CUDA
    MMTK_CHECK(*this, first.is_cuda(), "expected all tensors on one CUDA device, got one on ", format_device(first));
    guard_.emplace(first.get_device_index());
#endif
  }

  const char* get_name() const { return name_; }

  // The dtype of the first tensor.
  Dtype get_dtype() const {
    const ScalarType type = first_.scalar_type();
    MMTK_CHECK(*this, type == ScalarType::Float || type == ScalarType::BFloat16 || type == ScalarType::Half,
               "expected dtype Float, BFloat16 or Half, got ", type);
    return type == ScalarType::Float ? Dtype::Float32 : type == ScalarType::Half ? Dtype::Float16 : Dtype::BFloat16;
  }

  // Checks device, dtype, shape and a last stride of 1, and returns the data pointer.
  template <class T = void>
  T* get_strided_data(const char* name, const Tensor& tensor, ScalarType type, Shape shape) const {
    MMTK_CHECK(*this, tensor.is_cuda() == first_.is_cuda() && tensor.get_device_index() == first_.get_device_index(),
               "expected ", name, " on ", format_device(first_), ", got ", format_device(tensor));
    MMTK_CHECK(*this, tensor.scalar_type() == type, "expected ", name, " of dtype ", type, ", got ",
               tensor.scalar_type());
    const auto sizes = tensor.sizes();
    const auto matches = [](int64_t expected, int64_t size) { return expected == kAnySize || expected == size; };
    MMTK_CHECK(*this, std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end(), matches), "expected ", name,
               " of shape ", format_shape(shape), ", got ", format_shape(sizes));
    MMTK_CHECK(*this, tensor.numel() == 0 || sizes.empty() || sizes.back() == 1 || tensor.strides().back() == 1,
               "expected ", name, " with a last stride of 1, got ", tensor.strides().back());
    return static_cast<T*>(tensor.data_ptr());
  }

  // Like get_strided_data, for a tensor that must be contiguous.
  template <class T = void>
  T* get_contiguous_data(const char* name, const Tensor& tensor, ScalarType type, Shape shape) const {
    MMTK_CHECK(*this, tensor.is_contiguous(), "expected contiguous ", name, ", got strides ",
               format_shape(tensor.strides()));
    return get_strided_data<T>(name, tensor, type, shape);
  }

  template <class T = void>
  T* get_contiguous_data(const char* name, const std::optional<Tensor>& tensor, ScalarType type, Shape shape) const {
    return tensor ? get_contiguous_data<T>(name, *tensor, type, shape) : nullptr;
  }

  Tensor allocate(Shape shape, ScalarType type) const { return torch::stable::new_empty(first_, shape, type); }

  Stream get_stream() const {
    Stream stream = nullptr;
#ifdef USE_CUDA
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first_.get_device_index(), &stream));
#endif
    return stream;
  }

 private:
  const char* name_;
  const Tensor& first_;
#ifdef USE_CUDA
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
#endif
};

template <class T>
T* get_data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

}  // namespace mmtk
