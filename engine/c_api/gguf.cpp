// GGUF files from C.
#include <algorithm>

#include "engine/c_api/weights.hpp"
#include "support/match.hpp"

using namespace andon;
using namespace andon::c_api;

/// A file, and its lists as C structs that point into it.
// NOLINTNEXTLINE(readability-identifier-naming): the C header names it.
struct andon_gguf {
  explicit andon_gguf(const std::string& path) : file(load_gguf(path)) {
    for (const auto& [key, value] : file.metadata) {
      metadata.push_back(mirror(value));
      metadata.back().key = key.c_str();
    }
    for (const auto& [name, tensor] : file.tensors) {
      const std::string& format = formats.emplace_back(tensor.quantization());
      tensors.push_back({name.c_str(), format.c_str(), to_c(tensor.dtype()), tensor.shape().size(),
                         tensor.shape().data()});
    }
  }

  andon_gguf_value mirror(const GgufValue& given) {
    using Mirrored = andon_gguf_value;
    return match(
        given.value,
        [](bool truth) { return Mirrored{.kind = ANDON_GGUF_BOOL, .integer = truth ? 1 : 0}; },
        [](std::int64_t number) { return Mirrored{.kind = ANDON_GGUF_INTEGER, .integer = number}; },
        [](std::uint64_t number) {
          return Mirrored{.kind = ANDON_GGUF_UNSIGNED, .integer = static_cast<int64_t>(number)};
        },
        [](double number) { return Mirrored{.kind = ANDON_GGUF_REAL, .real = number}; },
        [](const std::string& text) {
          return Mirrored{.kind = ANDON_GGUF_STRING, .text = text.c_str(), .size = text.size()};
        },
        [&](const GgufValue::Array& items) {
          std::vector<Mirrored>& made = arrays.emplace_back(items.size());
          std::ranges::transform(items, made.begin(),
                                 [&](const auto& item) { return mirror(item); });
          return Mirrored{.kind = ANDON_GGUF_ARRAY, .items = made.data(), .size = made.size()};
        });
  }

  GgufFile file;
  std::vector<andon_gguf_value> metadata;
  std::vector<andon_gguf_tensor> tensors;
  // A deque never moves its elements.
  std::deque<std::vector<andon_gguf_value>> arrays;
  std::deque<std::string> formats;
};

andon_status andon_gguf_load(const char* path, andon_gguf** file) {
  return at_boundary([&] {
    required(file, "file");
    *file = std::make_unique<andon_gguf>(required(path, "path")).release();
  });
}

andon_status andon_gguf_metadata(const andon_gguf* file, const andon_gguf_value** values,
                                 size_t* count) {
  return at_boundary([&] {
    required(count, "count");
    *required(values, "values") = required(file, "file")->metadata.data();
    *count = file->metadata.size();
  });
}

andon_status andon_gguf_tensors(const andon_gguf* file, const andon_gguf_tensor** tensors,
                                size_t* count) {
  return at_boundary([&] {
    required(count, "count");
    *required(tensors, "tensors") = required(file, "file")->tensors.data();
    *count = file->tensors.size();
  });
}

andon_status andon_weights_add_gguf(andon_weights* weights, const andon_gguf* file) {
  return at_boundary([&] { required(weights, "weights")->add(required(file, "file")->file); });
}

void andon_gguf_destroy(andon_gguf* file) { delete file; }
