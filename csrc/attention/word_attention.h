// Every pixel attends to the words of its caption in each language. The words are both keys and values, and scores
// are unscaled. A row of `output` is the pixel's features, followed by one context vector per language.
// A task processes one chunk of an example's pixels for all languages. The backward pass recomputes the scores.
#pragma once

#include "common/kernel.h"

namespace mmtk::word_attention {

constexpr int kMaxWords = 48, kMaxChannels = 48, kPixelChunkSize = 256;  // as in mmtk/ops/word_attention.py

struct Params {
  Dtype dtype;
  int64_t batch_size, pixel_count;
  int language_count, word_count, channels;
  const void* image_features;  // [batch_size, pixel_count, channels]
  const void* word_features;   // [batch_size, language_count, word_count, channels]
  const bool* attention_mask;  // [batch_size, language_count, word_count]
  void* output;  // [batch_size, pixel_count, (1 + language_count) * channels]; grad_output in the backward pass
  void* grad_image_features;  // like `image_features`
  float* grad_word_partials;  // [batch_size, chunks, language_count, word_count, channels]; the caller sums over chunks

  MMTK_HOST_DEVICE int64_t count_chunks() const { return ceil_div<int64_t>(pixel_count, kPixelChunkSize); }
  MMTK_HOST_DEVICE int get_output_channels() const { return (1 + language_count) * channels; }
};

// One task's slice of each tensor.
template <class T>
struct PixelChunk {
  int count;  // of pixels
  const T *pixels, *words;
  const bool* attention_mask;
  T *output, *grad_image_features;
  float* grad_word_partials;

  MMTK_HOST_DEVICE PixelChunk(const Params& params, int64_t task, int language) {
    const int64_t example = task / params.count_chunks(), start = task % params.count_chunks() * kPixelChunkSize;
    const int64_t pixel = example * params.pixel_count + start,
                  word = (example * params.language_count + language) * params.word_count;
    count = static_cast<int>(min<int64_t>(kPixelChunkSize, params.pixel_count - start));
    pixels = static_cast<const T*>(params.image_features) + pixel * params.channels;
    words = static_cast<const T*>(params.word_features) + word * params.channels,
    attention_mask = params.attention_mask + word;
    output = static_cast<T*>(params.output) + pixel * params.get_output_channels();
    grad_image_features =
        params.grad_image_features ? static_cast<T*>(params.grad_image_features) + pixel * params.channels : nullptr;
    const int64_t task_word = (task * params.language_count + language) * params.word_count;
    grad_word_partials = params.grad_word_partials ? params.grad_word_partials + task_word * params.channels : nullptr;
  }

  // A pixel's gradient accumulated before `language`: initially the gradient of its copy in `output`.
  MMTK_HOST_DEVICE const T* get_accumulated_gradient(const Params& params, int language, int pixel) const {
    return language ? grad_image_features + pixel * params.channels : output + pixel * params.get_output_channels();
  }
};

void launch_forward(const Params& params, Stream stream);
void launch_backward(const Params& params, Stream stream);

}  // namespace mmtk::word_attention
