// Tensor files. Every write is atomic: a reader sees the old file or the whole new one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "andon/tensor.hpp"

namespace andon {

/// Reads a NumPy file. With `wanted`, NumPy's default f64 or i64 is narrowed to that type with a
/// warning, unless a value doesn't fit. A file that can't give that type is an error.
Tensor load_npy(const std::string& path, std::optional<DType> wanted = {});
/// NumPy has no bf16, so such a tensor is written as f32.
void save_npy(const std::string& path, const Tensor& tensor);

/// Maps the file into memory; the tensors keep it mapped. The file may also be a sharded
/// checkpoint's index, such as model.safetensors.index.json.
TensorMap load_safetensors(const std::string& path);
/// A quantised tensor is written as the bytes of its blocks, with its format and shape in the
/// file's metadata, from which `load_safetensors` restores it.
void save_safetensors(const std::string& path, const TensorMap& tensors);

/// A file name for a tensor's name, which never leads outside its folder. Distinct tensor names
/// give distinct file names.
std::string safe_file_name(std::string_view name);

}  // namespace andon
