// The tensors of one GGUF file, or of one part of a split file.
#pragma once

#include "runtime/files/gguf_header.hpp"
#include "support/file_io.hpp"

namespace andon::runtime {

/// Adds the tensors that `header` lists to `to`, each either to its `tensors` or to its
/// `unsupported`. `first_metadata` is that of the first part, which may be this one.
void add_gguf_tensors(const FileBytes& file, const GgufHeader& header,
                      const decltype(GgufFile::metadata)& first_metadata, GgufFile& to);

}  // namespace andon::runtime
