#include "ir/text/literals.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "ir/types/number.hpp"
#include "support/limits.hpp"

namespace andon::ir::text {
namespace {

// The number that is next on the line, with its sign.
struct Numeral {
  Token start;
  std::string text;

  template <typename T>
  std::optional<T> as() const {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || end != text.data() + text.size()) return {};
    return value;
  }
};

std::optional<Numeral> accept_numeral(Line& line) {
  Line ahead = line;
  const Token start = ahead.peek();
  const bool negative = ahead.accept("-");
  if (!negative) ahead.accept("+");
  if (ahead.peek().kind != TokenKind::number && !ahead.at("inf") && !ahead.at("nan")) return {};
  Numeral numeral{start, cat(negative ? "-" : "", ahead.next().text)};
  line = ahead;
  return numeral;
}

double real_value(const Line& line, const Numeral& numeral) {
  const std::optional<double> value = numeral.as<double>();
  if (!value) line.fail(numeral.start, "this number is beyond the range of a double");
  return *value;
}

Number read_element(Line& line, DType dtype) {
  if (dtype == boolean) {
    return {.integer =
                line.peek().is_name() ? (read_bool(line) ? 1 : 0) : read_integer(line, 0, 1)};
  }
  if (is_integer(dtype)) {
    return {.integer = read_integer(line, traits(dtype).min_integer, traits(dtype).max_integer)};
  }
  const std::optional<Numeral> numeral = accept_numeral(line);
  if (!numeral) line.expected("a number");
  // Going through a double would round twice.
  const std::optional<float> single = numeral->as<float>();
  const double value = single ? *single : real_value(line, *numeral);
  if (std::isfinite(value) && std::isinf(round_to(dtype, value))) {
    line.fail(numeral->start, "this number is too large for ", dtype);
  }
  return {.real = value};
}

class ElementReader {
 public:
  ElementReader(Line& line, DType dtype) : line_(line), dtype_(dtype) {}

  // Recurses once for each axis.
  void read(std::span<const std::int64_t> shape) {
    if (shape.empty()) {
      const auto size = static_cast<std::size_t>(size_of(dtype_));
      data.resize(data.size() + size);
      store_number(&data[data.size() - size], dtype_, read_element(line_, dtype_));
      return;
    }
    const Token start = line_.peek();
    std::int64_t count = 0;
    line_.list("[", "]", [&] {
      read(shape.subspan(1));
      ++count;
    });
    if (count != shape[0]) {
      line_.fail(start, "this list has ", count, " items, and the type calls for ", shape[0]);
    }
  }

  std::vector<std::byte> data;

 private:
  Line& line_;
  DType dtype_;
};

void append_nested(std::string& text, DType dtype, std::span<const Size> shape,
                   const std::byte*& next) {
  if (shape.empty()) {
    const Number number = load_number(next, dtype);
    next += size_of(dtype);
    if (is_float(dtype)) {
      append(text, static_cast<float>(number.real));
    } else if (dtype == boolean) {
      text += number.integer != 0 ? "true" : "false";
    } else {
      append(text, number.integer);
    }
    return;
  }
  text += '[';
  for (std::int64_t i = 0; i < shape[0].value(); ++i) {
    if (i > 0) text += ", ";
    append_nested(text, dtype, shape.subspan(1), next);
  }
  text += ']';
}

// Other libraries' names for the types are too far from ours for `suggestion` to match them.
std::string dtype_hint(std::string_view word) {
  constexpr std::array<std::pair<std::string_view, DType>, 8> kAliases{{{"float", f32},
                                                                        {"half", f16},
                                                                        {"int", i32},
                                                                        {"long", i64},
                                                                        {"boolean", boolean},
                                                                        {"f64", f32},
                                                                        {"float64", f32},
                                                                        {"double", f32}}};
  for (const auto& [alias, dtype] : kAliases) {
    if (word == alias) return cat("; did you mean '", dtype, "'?");
  }
  std::vector<std::string_view> names;
  for (const DType dtype : all_dtypes()) {
    if (word == traits(dtype).long_name) return cat("; did you mean '", dtype, "'?");
    names.push_back(traits(dtype).name);
  }
  return suggestion(word, names);
}

}  // namespace

bool ends_argument(const Token& token) {
  constexpr std::array<std::string_view, 10> kEnds{",",  ")",  "]",  "@", "=",
                                                   "==", "<=", ">=", "<", ">"};
  return token.kind == TokenKind::end || std::ranges::find(kEnds, token.text) != kEnds.end();
}

std::optional<std::variant<std::int64_t, double>> accept_number(Line& line) {
  Line ahead = line;
  const std::optional<Numeral> numeral = accept_numeral(ahead);
  if (!numeral || (ahead.peek().kind == TokenKind::symbol && !ends_argument(ahead.peek())))
    return {};
  line = ahead;
  if (const std::optional<std::int64_t> integer = numeral->as<std::int64_t>()) return *integer;
  return real_value(line, *numeral);
}

std::int64_t read_integer(Line& line, std::int64_t least, std::int64_t most) {
  const std::optional<Numeral> numeral = accept_numeral(line);
  if (!numeral) line.expected("an integer");
  const std::optional<std::int64_t> value = numeral->as<std::int64_t>();
  if (!value || *value < least || *value > most) {
    line.fail(numeral->start, "expected an integer from ", least, " to ", most, ", found ",
              shown({TokenKind::number, numeral->text}));
  }
  return *value;
}

bool read_bool(Line& line) {
  constexpr std::array<std::string_view, 2> kWords{"false", "true"};
  return line.choice("a bool", kWords) == 1;
}

// This only finds where the expression ends, and reports tokens that can't be in a size. Size's
// constructor does the parsing.
Size read_size(Line& line, const NameCheck& check) {
  const Token start = line.peek();
  if (ends_argument(start)) line.expected("a size");
  std::string expression;
  std::optional<Token> foreign;
  bool after_operand = false;
  for (std::int64_t depth = 0; !line.at_end() && (depth > 0 || !ends_argument(line.peek()));) {
    const bool is_operand = line.peek().kind != TokenKind::symbol;
    if (is_operand && after_operand) break;  // The caller expects a comma here.
    const Token token = line.next();
    if (token.is_name() && !line.at("(") && check) check(token);
    const bool fraction = token.kind == TokenKind::number &&
                          token.text.find_first_of(".eE") != std::string_view::npos;
    if (!foreign && (fraction || token.text == "/")) foreign = token;
    depth += (token.text == "(" ? 1 : 0) - (token.text == ")" ? 1 : 0);
    after_operand = is_operand || token.text == ")";
    expression += cat(expression.empty() ? "" : " ", token.text);
  }
  if (foreign) {
    line.fail(*foreign, "found ", shown(*foreign), " in a size, which is made of integers, names, ",
              "+ - * //, min and max");
  }
  try {
    return expression;
  } catch (const Error& error) {
    line.raise(start, error.kind(), error.what());
  }
}

Shape read_shape(Line& line, const NameCheck& check) {
  Shape shape;
  line.list("[", "]", [&] {
    if (shape.size() == kMaxRank) {
      line.raise(line.peek(), ErrorKind::limit, cat("the rank is past the limit of ", kMaxRank));
    }
    shape.push_back(read_size(line, check));
  });
  return shape;
}

DType read_dtype(Line& line) {
  const std::optional<DType> dtype = parse_dtype(line.peek().text);
  if (!dtype) line.expected(cat("a type (", dtype_names(), ')'), dtype_hint(line.peek().text));
  line.next();
  return *dtype;
}

Type read_type(Line& line, const NameCheck& check) {
  Type type{.dtype = read_dtype(line)};
  if (line.at("(")) line.expected("'['", "; a type is written like f32[rows, 4]");
  if (line.at("[")) type.shape = read_shape(line, check);
  return type;
}

std::vector<std::byte> read_elements(Line& line, const Type& type) {
  std::vector<std::int64_t> shape;
  std::int64_t count = 1;
  for (const Size& size : type.shape) {
    if (!size.is_constant() || size.value() < 0) {
      line.fail(line.peek(), "a constant's sizes are numbers from 0 up, and ", size, " is not");
    }
    shape.push_back(size.value());
    if (__builtin_mul_overflow(count, size.value(), &count)) count = INT64_MAX;
  }
  if (!shape.empty() && line.second().text != "[") shape = {count};
  ElementReader reader(line, type.dtype);
  reader.read(shape);
  return std::move(reader.data);
}

void append_elements(std::string& text, const Type& type, const std::vector<std::byte>& data) {
  if (data.empty()) {
    text += "[]";
    return;
  }
  const std::byte* next = data.data();
  append_nested(text, type.dtype, type.shape, next);
}

}  // namespace andon::ir::text
