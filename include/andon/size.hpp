// Tensor dimensions, which may depend on named sizes that each call gives.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace andon {

namespace ir {
struct SizeTerms;
struct SizeAccess;
}  // namespace ir

/// The values of named sizes.
using SizeValues = std::map<std::string, std::int64_t, std::less<>>;

/// A dimension: an integer expression over named sizes, such as `past + 1`. A name stands for any
/// value from zero up. Expressions are kept in a normal form, and arithmetic is checked.
class Size {
 public:
  Size() = default;
  template <std::integral T>
  Size(T value) : constant_(static_cast<std::int64_t>(value)) {
    if (std::unsigned_integral<T> && constant_ < 0) refuse_unsigned(value);
  }
  /// Parses an expression of integers, names, + - * //, min(a, b), max(a, b) and parentheses.
  /// A name that is not an identifier goes in double quotes.
  Size(const char* expression) : Size(std::string(expression)) {}
  Size(const std::string& expression);
  /// A named size, with `name` taken as it is.
  static Size named(std::string name);

  bool is_constant() const { return terms_ == nullptr; }
  /// The value of a constant size; an error for any other.
  std::int64_t value() const;
  std::int64_t evaluate(const SizeValues& values) const;
  /// The names that it uses, sorted.
  std::vector<std::string> names() const;
  /// Text that the constructor parses back to the same size.
  std::string to_string() const;

 private:
  friend struct ir::SizeAccess;
  [[noreturn]] static void refuse_unsigned(std::uint64_t value);
  std::int64_t constant_ = 0;
  std::shared_ptr<const ir::SizeTerms> terms_;
};

/// True when both have the same normal form, and so are equal whatever the names' values.
bool operator==(const Size& a, const Size& b);
Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator-(const Size& a);
Size operator*(const Size& a, const Size& b);
Size floor_div(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);

using Shape = std::vector<Size>;

}  // namespace andon
