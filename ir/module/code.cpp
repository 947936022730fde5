#include "ir/module/code.hpp"

#include <cstring>
#include <type_traits>

#include "support/fields.hpp"

namespace andon::ir {
namespace {

// Each field follows the one before it, as it lies in memory. A list starts with its length.
template <typename T>
void write(std::string& bytes, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (requires { value.begin(); }) {
    write(bytes, value.size());
    for (const auto& item : value) write(bytes, item);
  } else {
    for_each_field(value, [&](const auto& field) { write(bytes, field); });
  }
}

void take(std::string_view& bytes, void* to, std::size_t count) {
  ensure(count <= bytes.size(), "a cached kernel is cut short");
  if (count > 0) std::memcpy(to, bytes.data(), count);
  bytes.remove_prefix(count);
}

template <typename T>
void read(std::string_view& bytes, T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    take(bytes, &value, sizeof value);
  } else if constexpr (requires { value.begin(); }) {
    std::size_t size = 0;
    read(bytes, size);
    ensure(size <= bytes.size(), "a cached kernel is cut short");
    value.resize(size);
    if constexpr (std::is_arithmetic_v<typename T::value_type>) {
      take(bytes, value.data(), size * sizeof value[0]);
    } else {
      for (auto& item : value) read(bytes, item);
    }
  } else {
    for_each_field(value, [&](auto& field) { read(bytes, field); });
  }
}

}  // namespace

std::string serialise(const Binary& binary) {
  std::string bytes;
  write(bytes, std::holds_alternative<CpuCode>(binary));
  std::visit([&](const auto& code) { write(bytes, code); }, binary);
  return bytes;
}

Binary deserialise(std::string_view bytes) {
  bool for_cpu = false;
  read(bytes, for_cpu);
  Binary binary = for_cpu ? Binary(CpuCode{}) : Binary(VulkanCode{});
  std::visit([&](auto& code) { read(bytes, code); }, binary);
  return binary;
}

}  // namespace andon::ir
