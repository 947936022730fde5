// A compiled kernel, as the bytes that a device's loader takes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace andon::ir {

struct CpuCode {
  /// A relocatable ELF object with the functions of cpu_abi.hpp. It refers to no outside symbol.
  std::string object;
  int phases = 1;      ///< Each phase runs every task, and ends before the next begins.
  bool packs = false;  ///< Whether the object also has the function that packs an operand.
};

struct ShaderCode {
  std::string name;  ///< Empty for a kernel's main shader; else a word, such as "merge".
  std::vector<std::uint32_t> spirv;  ///< Its entry point is "main".
  int threads = 1;
  /// When not 0, the pipeline must require full subgroups of exactly this size.
  int subgroup_size = 0;
};

struct VulkanCode {
  std::vector<ShaderCode> shaders;
};

using Binary = std::variant<CpuCode, VulkanCode>;

struct Code {
  /// A hash of all that decides the binary. Loaders share what they load among equal keys.
  std::string key;
  std::string title;  ///< What the kernel is, for people: "matmul (packed)".
  Binary binary;
};

/// A binary as bytes for the disk cache, and back. Only the same build can read them.
std::string serialise(const Binary& binary);
Binary deserialise(std::string_view bytes);

}  // namespace andon::ir
