// Reads an op's attributes as the C++ types that its function takes.
#include "ir/ops/registry.hpp"

namespace andon::ir {
namespace {

template <typename T>
const T& expect(const Op& op, std::string_view name, const Attribute& attribute,
                std::string_view expected) {
  const T* value = std::get_if<T>(&attribute);
  if (value == nullptr) op.fail("'", name, "' must be ", expected);
  return *value;
}

}  // namespace

void Call::read(std::string_view name, const Attribute& from, bool& to) const {
  to = expect<bool>(op, name, from, "true or false");
}

void Call::read(std::string_view name, const Attribute& from, DType& to) const {
  to = expect<DType>(op, name, from, "a type, such as f32");
}

void Call::read(std::string_view name, const Attribute& from, Text& to) const {
  to = expect<Text>(op, name, from, "a string");
}

void Call::read(std::string_view name, const Attribute& from, Size& to) const {
  to = expect<Size>(op, name, from, "an integer");
}

void Call::read(std::string_view name, const Attribute& from, std::int64_t& to) const {
  Size size;
  read(name, from, size);
  if (!size.is_constant()) op.fail("'", name, "' must be a constant, and is ", size);
  to = size.value();
}

void Call::read(std::string_view name, const Attribute& from, int& to) const {
  std::int64_t wide = 0;
  read(name, from, wide);
  if (!std::in_range<int>(wide)) op.fail("'", name, "' is out of range: ", wide);
  to = static_cast<int>(wide);
}

void Call::read(std::string_view name, const Attribute& from, double& to) const {
  if (std::holds_alternative<Size>(from)) {
    std::int64_t integer = 0;
    read(name, from, integer);
    to = static_cast<double>(integer);
  } else {
    to = expect<double>(op, name, from, "a number");
  }
}

void Call::read(std::string_view name, const Attribute& from, Shape& to) const {
  const auto* single = std::get_if<Size>(&from);
  to = single != nullptr ? Shape{*single}
                         : expect<Shape>(op, name, from, "an integer or a list of them");
}

void Call::read(std::string_view name, const Attribute& from, std::vector<int>& to) const {
  Shape sizes;
  read(name, from, sizes);
  for (const Size& size : sizes) read(name, size, to.emplace_back());
}

void Call::read(std::string_view name, const Attribute& from, Axes& to) const {
  read(name, from, to.list.emplace());
}

void Call::read(std::string_view name, const Attribute& from, NegativeIndex& to) const {
  bool wraps = false;
  read(name, from, wraps);
  to = wraps ? NegativeIndex::wrap : NegativeIndex::error;
}

}  // namespace andon::ir
