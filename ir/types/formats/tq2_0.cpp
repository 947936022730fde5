// GGUF's TQ2_0, for ternary models: 256 codes of 2 bits, and then an f16 scale.
#include "ir/types/formats/bits.hpp"

namespace andon::ir::formats::tq2_0 {
namespace {

void unpack(const BlockFormat& /*format*/, const std::uint8_t* block, const UnpackedBlock& to) {
  take_quarters(block, to.codes);
  to.copy_field(0, block + 64, 2);
}

const FormatRegistration kFormat({.name = "tq2_0",
                                  .block_size = 256,
                                  .block_bytes = 66,
                                  .code_bits = 2,
                                  .fields = {{"scale", FieldType::f16, 256}},
                                  .scale = {0},
                                  .zero = 1,
                                  .unpack = unpack});

}  // namespace
}  // namespace andon::ir::formats::tq2_0
