// Files as other programs write them, built here byte by byte.
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/environment.hpp"

namespace andon::test {

template <typename T>
std::string raw(std::initializer_list<T> values, bool big_endian = false) {
  std::string bytes;
  for (const T value : values) {
    std::string one(sizeof value, '\0');
    std::memcpy(one.data(), &value, sizeof value);
    if (big_endian) std::ranges::reverse(one);
    bytes += one;
  }
  return bytes;
}

std::string npy_with_header(std::string_view dict, std::string_view data, int version = 1);
/// `shape` is a Python tuple.
std::string npy(std::string_view descr, std::string_view shape, std::string_view data,
                bool fortran_order = false);
std::string safetensors(std::string_view json, std::string_view data);

std::string gguf_string(std::string_view text);
/// `type` is GGUF's number for the value's type, or for the tensor's.
std::string gguf_key(std::string_view name, std::uint32_t type, std::string_view value);
std::string gguf_entry(std::string_view name, const std::vector<std::int64_t>& shape,
                       std::uint32_t type, std::int64_t offset);
std::string gguf(const std::vector<std::string>& keys, const std::vector<std::string>& entries,
                 std::string_view data);
/// One with each kind of value and of tensor.
std::string varied_gguf();

std::string contents(const std::string& path);
/// The paths of everything in a folder, sorted.
std::vector<std::string> listing(const std::string& folder);

/// A test with a folder of its own, which collects the warnings that Andon logs.
class WithFiles : public testing::Test {
 public:
  WithFiles();
  ~WithFiles() override;

 protected:
  std::string path(std::string_view name) const { return folder.path() + "/" + std::string(name); }
  /// Writes a file, and gives its path.
  std::string put(std::string_view name, std::string_view bytes) const;

  TemporaryFolder folder;
  std::vector<std::string> warnings;
};

}  // namespace andon::test
