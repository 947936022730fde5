// Weights from C: the caller's tensors, quantised ones, and those of files.
#include "engine/c_api/weights.hpp"

#include "andon/dlpack.hpp"
#include "andon/quantize.hpp"
#include "runtime/files/gguf_header.hpp"
#include "runtime/files/tensor_files.hpp"

using namespace andon;
using namespace andon::c_api;

namespace {

const Tensor& weight_called(const andon_weights* weights, const char* name) {
  const TensorMap& tensors = required(weights, "weights")->tensors;
  const auto found = tensors.find(required(name, "name"));
  if (found == tensors.end()) fail(ErrorKind::input, "there is no weight '", name, '\'');
  return found->second;
}

/// Sets a weight to what `make` gives, and names it in an error.
template <typename Make>
andon_status set_weight(andon_weights* weights, const char* name, const Make& make) {
  return at_boundary([&] {
    TensorMap& tensors = required(weights, "weights")->tensors;
    required(name, "name");
    try {
      tensors.insert_or_assign(name, make());
    } catch (const Error& error) {
      fail(error.kind(), "weight '", name, "': ", error.what());
    }
  });
}

}  // namespace

void andon_weights::add(const GgufFile& file) {
  for (const auto& [name, tensor] : file.tensors) tensors[name] = tensor;
  for (const auto& entry : file.unsupported) tensors.erase(entry.first);
  left_out.push_back({.path = file.path, .unsupported = file.unsupported});
}

void andon_weights::check_none_left_out(const Graph& graph) const {
  for (const GgufFile& file : left_out) {
    for (const Port& port : graph.weights()) {
      if (!tensors.contains(port.name) && file.unsupported.contains(port.name)) {
        file.tensor(port.name);  // It throws, and names the format.
      }
    }
  }
}

andon_status andon_weights_create(andon_weights** weights) {
  return at_boundary([&] {
    required(weights, "weights");
    *weights = std::make_unique<andon_weights>().release();
  });
}

andon_status andon_weights_set(andon_weights* weights, const char* name,
                               const andon_tensor* tensor) {
  return at_boundary([&] {
    Tensor borrowed = borrow(tensor, "weight", required(name, "name"));
    required(weights, "weights")->tensors[name] = std::move(borrowed);
  });
}

andon_status andon_weights_load(andon_weights* weights, const char* path) {
  return at_boundary([&] {
    TensorMap& tensors = required(weights, "weights")->tensors;
    const FileBytes file = map_file(required(path, "path"), INT64_MAX);
    if (file.bytes.starts_with(runtime::kGgufMagic) || std::string_view(path).ends_with(".gguf")) {
      weights->add(runtime::read_gguf(file, path));
      return;
    }
    for (const auto& [name, tensor] : runtime::read_checkpoint(file, path)) tensors[name] = tensor;
  });
}

void andon_weights_destroy(andon_weights* weights) { delete weights; }

andon_status andon_weights_quantize(andon_weights* weights, const char* name,
                                    const andon_tensor* values, const char* format) {
  return set_weight(weights, name, [&] {
    return quantize(borrow(values, "argument", "values"), required(format, "format"));
  });
}

andon_status andon_weights_from_codes(andon_weights* weights, const char* name,
                                      const andon_tensor* codes, const andon_tensor* scales,
                                      const andon_tensor* zero_points, int bits, int64_t group) {
  return set_weight(weights, name, [&] {
    return from_codes(
        borrow(codes, "argument", "codes"), borrow(scales, "argument", "scales"),
        zero_points != nullptr ? borrow(zero_points, "argument", "zero_points") : Tensor(), bits,
        group);
  });
}

andon_status andon_weights_from_blocks(andon_weights* weights, const char* name, const void* blocks,
                                       size_t bytes, const char* format, const int64_t* shape,
                                       size_t rank) {
  return set_weight(weights, name, [&] {
    const std::span<const int64_t> sizes = array(shape, rank, "shape");
    return from_blocks(array(static_cast<const std::byte*>(blocks), bytes, "blocks"),
                       required(format, "format"), Dims(sizes.begin(), sizes.end()));
  });
}

andon_status andon_weights_blocks(const andon_weights* weights, const char* name,
                                  const char** format, const void** blocks, size_t* bytes) {
  return at_boundary([&] {
    const Tensor& weight = weight_called(weights, name);
    const std::span<const std::byte> held = blocks_of(weight);
    required(blocks, "blocks");
    required(bytes, "bytes");
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a whole std::string.
    *required(format, "format") = weight.quantization().data();
    *blocks = held.data();
    *bytes = held.size();
  });
}

andon_status andon_weights_values(const andon_weights* weights, const char* name,
                                  andon_tensor** values) {
  return at_boundary([&] {
    required(values, "values");
    const Tensor& weight = weight_called(weights, name);
    const Tensor copy = Tensor::empty(weight.dtype(), weight.shape());
    copy.copy_from(weight);
    *values = to_dlpack(copy);
  });
}
