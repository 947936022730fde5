// Reads and writes the text format's numbers, sizes, types and the elements of constants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "andon/dtype.hpp"
#include "andon/size.hpp"
#include "ir/text/line.hpp"

namespace andon::ir::text {

/// Whether `token` can follow an operand or an attribute's value.
bool ends_argument(const Token& token);

/// Takes a number, signed or not, if it is the whole of the next argument.
std::optional<std::variant<std::int64_t, double>> accept_number(Line& line);
std::int64_t read_integer(Line& line, std::int64_t least, std::int64_t most);
bool read_bool(Line& line);

/// Called for each name in a size. It may throw to reject the name.
using NameCheck = std::function<void(const Token& name)>;
Size read_size(Line& line, const NameCheck& check = {});
Shape read_shape(Line& line, const NameCheck& check = {});

DType read_dtype(Line& line);
struct Type {
  DType dtype = f32;
  Shape shape;
  bool operator==(const Type&) const = default;
};
/// `f32[rows, 4]`. A scalar is `f32[]` or `f32`.
Type read_type(Line& line, const NameCheck& check = {});

/// The row-major bytes of a constant, from nested lists or one flat list.
std::vector<std::byte> read_elements(Line& line, const Type& type);
void append_elements(std::string& text, const Type& type, const std::vector<std::byte>& data);

}  // namespace andon::ir::text
