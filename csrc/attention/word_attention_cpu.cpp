// Processes kLanes pixels at a time, one per lane, so the softmax needs no cross-lane reduction.
#include "attention/word_attention.h"
#include "common/simd.h"

namespace mmtk::word_attention {
namespace {

constexpr int kVectors = kMaxChannels / kLanes, kWordChunkSize = 4;

using Row = Vec[kVectors];
using WordScores = Vec[kMaxWords];  // a pixel in each lane

// Reading a lane from memory lets a multiplication broadcast it.
MMTK_INLINE float get_lane(const Vec* vectors, int index) { return reinterpret_cast<const float*>(vectors)[index]; }

// Up to kLanes pixels as [kLanes, channels], and transposed. Rows beyond `count` are zero.
struct Pixels {
  Row rows[kLanes];
  Vec by_channel[kMaxChannels];

  template <class T>
  MMTK_INLINE Pixels(const T* source, int stride, int count, int channels) {
    for_each_vector(channels, [&](int64_t column, int lanes) {
      Vec block[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        rows[i][column / kLanes] = block[i] = i < count ? load(source + i * stride + column, lanes) : Vec{};
      }
      transpose(block);
      for (int i = 0; i < kLanes; ++i) by_channel[column + i] = block[i];
    });
  }
};

// The unmasked words, compacted and zero-padded to [kMaxWords, channels].
struct Caption {
  Row rows[kMaxWords] = {};
  int word_indices[kMaxWords];
  int count = 0, channels;

  template <class T>
  Caption(const Params& params, const PixelChunk<T>& chunk) : channels(params.channels) {
    for (int word = 0; word < params.word_count; ++word) {
      if (!chunk.attention_mask[word]) continue;
      for_each_vector(channels, [&](int64_t column, int lanes) {
        rows[count][column / kLanes] = load(chunk.words + word * channels + column, lanes);
      });
      word_indices[count++] = word;
    }
  }

  void dot(const Pixels& pixels, WordScores& dots) const {
    for (int first = 0; first < count; first += kWordChunkSize) {
      Vec sums[kWordChunkSize] = {};
      for (int channel = 0; channel < channels; ++channel) {
        for (int i = 0; i < kWordChunkSize; ++i)
          sums[i] += get_lane(rows[first + i], channel) * pixels.by_channel[channel];
      }
      for (int i = 0; i < kWordChunkSize; ++i) dots[first + i] = sums[i];
    }
  }

  void compute_weights(const Pixels& pixels, WordScores& weights) const {
    dot(pixels, weights);
    Vec row_max = splat(-INFINITY), row_sum = {};
    for (int word = 0; word < count; ++word) row_max = max(row_max, weights[word]);
    for (int word = 0; word < count; ++word) row_sum += weights[word] = exp(weights[word] - row_max);
    const Vec normalizer = 1 / row_sum;
    for (int word = 0; word < count; ++word) weights[word] *= normalizer;
  }

  // Calls body(pixel, column, lanes, sum) with each vector of each pixel's weighted sum of the words.
  template <class Body>
  MMTK_INLINE void accumulate_words(const WordScores& weights, int pixels, Body body) const {
    for_each_vector(channels, [&](int64_t column, int lanes) {
      Vec sums[kLanes] = {};
      for (int word = 0; word < count; ++word) {
        for (int i = 0; i < kLanes; ++i) sums[i] += get_lane(weights + word, i) * rows[word][column / kLanes];
      }
      for (int i = 0; i < pixels; ++i) body(i, column, lanes, sums[i]);
    });
  }

  // Adds each word's weighted sum of the pixels. The sums of words past `count` are unspecified.
  void accumulate_pixels(const WordScores& weights, const Pixels& pixels, Row (&accumulators)[kMaxWords]) const {
    for (int first = 0; first < count; first += kWordChunkSize) {
      for (int vector = 0; vector * kLanes < channels; ++vector) {
        Vec sums[kWordChunkSize] = {};
        for (int pixel = 0; pixel < kLanes; ++pixel) {
          const Vec values = pixels.rows[pixel][vector];
          for (int i = 0; i < kWordChunkSize; ++i) sums[i] += get_lane(weights + first + i, pixel) * values;
        }
        for (int i = 0; i < kWordChunkSize; ++i) accumulators[first + i][vector] += sums[i];
      }
    }
  }
};

template <class T>
void attend(const Params params, const PixelChunk<T> chunk, int language) {
  const Caption caption(params, chunk);
  const int stride = params.get_output_channels();
  for (int first = 0; first < chunk.count; first += kLanes) {
    const int count = min(kLanes, chunk.count - first);
    const Pixels pixels(chunk.pixels + first * params.channels, params.channels, count, params.channels);
    WordScores weights;
    caption.compute_weights(pixels, weights);
    caption.accumulate_words(weights, count, [&](int i, int64_t column, int lanes, Vec context) {
      T* const destination = chunk.output + (first + i) * stride + column;
      if (language == 0) store(destination, pixels.rows[i][column / kLanes], lanes);
      store(destination + (1 + language) * params.channels, context, lanes);
    });
  }
}

template <class T>
void attend_backward(const Params params, const PixelChunk<T> chunk, int language) {
  const Caption caption(params, chunk);
  const int stride = params.get_output_channels();
  Row grad_words[kMaxWords] = {};
  for (int first = 0; first < chunk.count; first += kLanes) {
    const int count = min(kLanes, chunk.count - first);
    const Pixels pixels(chunk.pixels + first * params.channels, params.channels, count, params.channels);
    const Pixels grad_output(chunk.output + first * stride + (1 + language) * params.channels, stride, count,
                             params.channels);
    WordScores weights, grad_scores;
    caption.compute_weights(pixels, weights);
    caption.dot(grad_output, grad_scores);
    Vec mean = {};
    for (int word = 0; word < caption.count; ++word) mean += weights[word] * grad_scores[word];
    for (int word = 0; word < caption.count; ++word) grad_scores[word] = weights[word] * (grad_scores[word] - mean);
    caption.accumulate_pixels(weights, grad_output, grad_words);
    caption.accumulate_pixels(grad_scores, pixels, grad_words);
    caption.accumulate_words(grad_scores, count, [&](int i, int64_t column, int lanes, Vec gradient) {
      const Vec accumulated = load(chunk.get_accumulated_gradient(params, language, first + i) + column, lanes);
      store(chunk.grad_image_features + (first + i) * params.channels + column, accumulated + gradient, lanes);
    });
  }
  std::memset(chunk.grad_word_partials, 0, sizeof(float) * params.word_count * params.channels);
  for (int word = 0; word < caption.count; ++word) {
    std::memcpy(chunk.grad_word_partials + caption.word_indices[word] * params.channels, grad_words[word],
                sizeof(float) * params.channels);
  }
}

template <class Body>
void for_each_chunk(const Params& params, Body body) {
  dispatch_dtype(params.dtype, [&](auto type) {
    const int64_t cost =
        min<int64_t>(params.pixel_count, kPixelChunkSize) * params.get_output_channels() * params.word_count;
    parallel_for(params.batch_size * params.count_chunks(), 1 + cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        for (int language = 0; language < params.language_count; ++language) {
          body(PixelChunk<decltype(type)>(params, task, language), language);
        }
      }
    });
  });
}

}  // namespace

void launch_forward(const Params& params, Stream) {
  for_each_chunk(params, [&](auto chunk, int language) { attend(params, chunk, language); });
}

void launch_backward(const Params& params, Stream) {
  for_each_chunk(params, [&](auto chunk, int language) { attend_backward(params, chunk, language); });
}

}  // namespace mmtk::word_attention
