// The per-line loops between a list of Python strings and flat arrays of token ids; see mmtk/text/batch_tokenizer.py.
// Each function holds the GIL only to read or create Python objects, for at most kSliceSize of them at a time.

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace py = pybind11;

namespace {

constexpr size_t kSliceSize = 1024;
// For fewer items, reacquiring the GIL can take longer than the work.
constexpr size_t kMinItemsForGilRelease = 32;

template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <typename Function>
void run_without_gil(size_t item_count, Function function) {
  std::optional<py::gil_scoped_release> release;
  if (item_count >= kMinItemsForGilRelease) release.emplace();
  function();
}

// Calls visit(index, utf8) for each line, without the GIL. No other thread may modify `lines` during the call.
template <typename Visitor>
void for_each_line(const py::list& lines, Visitor visit) {
  std::vector<std::string_view> views;
  for (size_t start = 0; start < lines.size(); start += kSliceSize) {
    views.clear();
    for (size_t index = start; index < std::min(start + kSliceSize, lines.size()); ++index) {
      PyObject* line = PyList_GET_ITEM(lines.ptr(), index);
      if (!PyUnicode_Check(line)) throw py::type_error(std::string("expected str, got ") + Py_TYPE(line)->tp_name);
      Py_ssize_t size;
      const char* data = PyUnicode_AsUTF8AndSize(line, &size);
      if (!data) throw py::error_already_set();
      views.emplace_back(data, size);
    }
    run_without_gil(views.size(), [&] {
      for (size_t offset = 0; offset < views.size(); ++offset) visit(start + offset, views[offset]);
    });
  }
}

// Reads the code point at `position` of valid UTF-8, and advances `position` past it.
char32_t read_code_point(std::string_view text, size_t& position) {
  const auto lead = static_cast<uint8_t>(text[position++]);
  if (lead < 0x80) return lead;
  int continuation_count = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  char32_t code_point = lead & (0x3F >> continuation_count);
  while (continuation_count--) code_point = code_point << 6 | (text[position++] & 0x3F);
  return code_point;
}

// The values of the table that mmtk/text/line_filter.py builds.
enum CharacterClass : uint8_t { kPlain, kSpace, kTerminator, kIrregular };

bool is_plain_line(std::string_view line, const uint8_t* classes, size_t class_count) {
  uint8_t previous = kSpace;
  bool has_terminator = false;
  for (size_t position = 0; position < line.size();) {
    const char32_t code_point = read_code_point(line, position);
    const uint8_t current = code_point < class_count ? classes[code_point] : uint8_t{kIrregular};
    if (current == kIrregular || (current == kSpace && previous == kSpace)) return false;
    if (current == kPlain && has_terminator) return false;
    has_terminator |= current == kTerminator;
    previous = current;
  }
  return previous != kSpace;
}

std::vector<size_t> find_irregular_lines(const py::list& lines, const Array<uint8_t>& character_classes) {
  const uint8_t* classes = character_classes.data();
  const size_t class_count = character_classes.size();
  std::vector<size_t> indices;
  for_each_line(lines, [&](size_t index, std::string_view line) {
    if (!is_plain_line(line, classes, class_count)) indices.push_back(index);
  });
  return indices;
}

// Sequences of different lengths, end to end.
template <typename T>
struct RaggedVector {
  std::vector<T> values;
  std::vector<size_t> offsets{0};

  size_t size() const { return offsets.size() - 1; }
  const T* data(size_t index) const { return values.data() + offsets[index]; }
  size_t length(size_t index) const { return offsets[index + 1] - offsets[index]; }
  void append(const T* first, size_t count) {
    values.insert(values.end(), first, first + count);
    offsets.push_back(values.size());
  }
};

// Maps each space-separated word to its token ids. Not thread-safe.
class WordCache {
 public:
  explicit WordCache(size_t max_bytes) : max_bytes_(max_bytes) {}

  // encode_words(list[str]) -> (token ids, lengths) is called at most once, with the words that are not cached.
  py::tuple encode(const py::list& lines, const py::function& encode_words, int32_t eos_id) {
    // The sizes differ if the previous call raised.
    if (count_bytes() > max_bytes_ || words_.size() != token_ids_.size()) *this = WordCache(max_bytes_);
    RaggedVector<uint32_t> line_words;
    for_each_line(lines, [&](size_t, std::string_view line) {
      for (size_t start = 0; start <= line.size() && !line.empty();) {
        const size_t end = std::min(line.find(' ', start), line.size());
        line_words.values.push_back(find_or_insert(line.substr(start, end - start)));
        start = end + 1;
      }
      line_words.offsets.push_back(line_words.values.size());
    });
    if (token_ids_.size() < words_.size()) encode_new_words(encode_words);

    size_t token_count = line_words.size();
    run_without_gil(line_words.size(), [&] {
      for (const uint32_t word : line_words.values) token_count += token_ids_.length(word);
    });
    Array<int32_t> token_ids(token_count);
    Array<int64_t> lengths(line_words.size());
    int32_t* output = token_ids.mutable_data();
    int64_t* length = lengths.mutable_data();
    run_without_gil(line_words.size(), [&] {
      for (size_t line = 0; line < line_words.size(); ++line) {
        const int32_t* line_start = output;
        for (size_t index = 0; index < line_words.length(line); ++index) {
          const uint32_t word = line_words.data(line)[index];
          output = std::copy_n(token_ids_.data(word), token_ids_.length(word), output);
        }
        *output++ = eos_id;
        length[line] = output - line_start;
      }
    });
    return py::make_tuple(token_ids, lengths);
  }

 private:
  static constexpr uint32_t kEmptySlot = UINT32_MAX;

  size_t count_bytes() const {
    return words_.values.size() + sizeof(int32_t) * (token_ids_.values.size() + slots_.size()) +
           2 * sizeof(size_t) * words_.size();
  }

  std::string_view get_word(size_t index) const { return {words_.data(index), words_.length(index)}; }

  // Open addressing with linear probing; the number of slots is a power of two.
  uint32_t& find_slot(std::string_view word) {
    for (size_t position = std::hash<std::string_view>{}(word);; ++position) {
      uint32_t& slot = slots_[position & (slots_.size() - 1)];
      if (slot == kEmptySlot || get_word(slot) == word) return slot;
    }
  }

  uint32_t find_or_insert(std::string_view word) {
    if (2 * words_.size() >= slots_.size()) {
      slots_.assign(std::max<size_t>(1024, 2 * slots_.size()), kEmptySlot);
      for (size_t index = 0; index < words_.size(); ++index) find_slot(get_word(index)) = index;
    }
    uint32_t& slot = find_slot(word);
    if (slot == kEmptySlot) {
      slot = words_.size();
      words_.append(word.data(), word.size());
    }
    return slot;
  }

  void encode_new_words(const py::function& encode_words) {
    py::list new_words;
    for (size_t index = token_ids_.size(); index < words_.size(); ++index) new_words.append(py::str(get_word(index)));
    const auto [token_ids, lengths] = encode_words(new_words).cast<std::pair<Array<int32_t>, Array<int64_t>>>();
    if (static_cast<size_t>(lengths.size()) != new_words.size()) throw py::value_error("expected one length per word");
    validate_lengths(lengths, token_ids.size());
    const int32_t* first = token_ids.data();
    for (size_t index = 0; index < new_words.size(); first += lengths.data()[index++]) {
      token_ids_.append(first, lengths.data()[index]);
    }
  }

  static void validate_lengths(const Array<int64_t>& lengths, int64_t token_count) {
    for (py::ssize_t index = 0; index < lengths.size(); ++index) {
      const int64_t length = lengths.data()[index];
      if (length < 0 || (token_count -= length) < 0) throw py::value_error("lengths exceed the number of token ids");
    }
  }

  size_t max_bytes_;
  RaggedVector<char> words_;
  RaggedVector<int32_t> token_ids_;  // of each word
  std::vector<uint32_t> slots_;      // indices into words_
};

// Decodes token ids by concatenating the text of each.
class TokenTable {
 public:
  // A token whose text is None cannot be decoded by concatenation.
  explicit TokenTable(std::vector<std::optional<std::string>> texts) : texts_(std::move(texts)) {}

  // Returns the text of each sequence token_ids[start : start + length] without leading and trailing spaces, and the
  // indices of the sequences that hold a token without text; their text is empty.
  py::tuple decode(const Array<int32_t>& token_ids, const Array<int64_t>& starts, const Array<int64_t>& lengths) const {
    const size_t sequence_count = starts.size();
    if (lengths.size() != starts.size()) throw py::value_error("starts and lengths differ in size");
    const int32_t* ids = token_ids.data();
    const int64_t token_count = token_ids.size(), *start = starts.data(), *length = lengths.data();
    py::list texts;
    std::vector<size_t> skipped_indices;
    for (size_t first = 0; first < sequence_count; first += kSliceSize) {
      const size_t count = std::min(kSliceSize, sequence_count - first);
      std::string buffer;
      std::vector<size_t> offsets{0};
      run_without_gil(count, [&] {
        for (size_t index = first; index < first + count; ++index) {
          if (start[index] < 0 || length[index] < 0 || length[index] > token_count - start[index]) {
            throw std::out_of_range("a sequence lies outside token_ids");
          }
          if (!append_text(ids + start[index], length[index], buffer)) {
            buffer.resize(offsets.back());
            skipped_indices.push_back(index);
          }
          offsets.push_back(buffer.size());
        }
      });
      for (size_t index = 0; index < count; ++index) {
        texts.append(py::str(strip_spaces({buffer.data() + offsets[index], offsets[index + 1] - offsets[index]})));
      }
    }
    return py::make_tuple(texts, skipped_indices);
  }

 private:
  bool append_text(const int32_t* ids, int64_t count, std::string& buffer) const {
    for (int64_t index = 0; index < count; ++index) {
      const auto& text = texts_.at(ids[index]);
      if (!text) return false;
      buffer += *text;
    }
    return true;
  }

  static std::string_view strip_spaces(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    return text.substr(0, text.find_last_not_of(' ') + 1);
  }

  std::vector<std::optional<std::string>> texts_;
};

}  // namespace

PYBIND11_MODULE(_native_text, module) {
  module.def("find_irregular_lines", &find_irregular_lines);
  py::class_<WordCache>(module, "WordCache").def(py::init<size_t>()).def("encode", &WordCache::encode);
  py::class_<TokenTable>(module, "TokenTable")
      .def(py::init<std::vector<std::optional<std::string>>>())
      .def("decode", &TokenTable::decode);
}
