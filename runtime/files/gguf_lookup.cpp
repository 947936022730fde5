// Looks values and tensors up in a GGUF file that has been read.
#include <array>
#include <ranges>

#include "andon/gguf.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

template <typename T>
const T& held_as(const GgufValue& held, std::string_view wanted) {
  if (const T* found = std::get_if<T>(&held.value)) return *found;
  constexpr std::array<std::string_view, std::variant_size_v<decltype(held.value)>> kKinds{
      "a bool",        "an integer", "an integer past the range of int64_t",
      "a real number", "a string",   "an array"};
  fail(ErrorKind::input, "the GGUF value is ", kKinds[held.value.index()], ", and not ", wanted);
}

template <typename Map>
const auto& entry_called(const Map& map, std::string_view name, const std::string& path,
                         std::string_view kind) {
  if (const auto found = map.find(name); found != map.end()) return found->second;
  const auto keys = std::views::keys(map);
  fail(ErrorKind::input, path, ": there is no ", kind, " '", name, '\'',
       suggestion(name, std::vector<std::string_view>(keys.begin(), keys.end())));
}

}  // namespace

bool GgufValue::as_bool() const { return held_as<bool>(*this, "a bool"); }

std::int64_t GgufValue::as_integer() const { return held_as<std::int64_t>(*this, "an integer"); }

double GgufValue::as_real() const {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return static_cast<double>(*integer);
  if (const auto* large = std::get_if<std::uint64_t>(&value)) return static_cast<double>(*large);
  return held_as<double>(*this, "a number");
}

const std::string& GgufValue::as_string() const { return held_as<std::string>(*this, "a string"); }

const GgufValue::Array& GgufValue::as_array() const { return held_as<Array>(*this, "an array"); }

const GgufValue& GgufFile::value(std::string_view key) const {
  return entry_called(metadata, key, path, "key");
}

const Tensor& GgufFile::tensor(std::string_view name) const {
  if (const auto found = unsupported.find(name); found != unsupported.end()) {
    fail(ErrorKind::input, path, ": tensor '", name, "' is in the format ", found->second,
         ", which Andon lacks");
  }
  return entry_called(tensors, name, path, "tensor");
}

}  // namespace andon
