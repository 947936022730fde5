// NumPy's .npy files, versions 1 to 3: a magic string, a Python dict as text, then the elements.
#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "andon/files.hpp"
#include "ir/types/dtype.hpp"
#include "runtime/files/tensor_files.hpp"
#include "support/log.hpp"
#include "support/names.hpp"
#include "support/strings.hpp"

namespace andon {
namespace runtime {
namespace {

using Kind = StoredType::Kind;

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  Dims shape;
};

class HeaderReader {
 public:
  explicit HeaderReader(std::string_view text) : rest_(text) {}

  Header read() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Dims> shape;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr" && !descr) {
        if (accept("[") || accept("("))
          refuse("it holds a structured array; save one of its fields");
        descr = string();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape" && !shape) {
        shape = sizes();
      } else {
        damaged("'descr', 'fortran_order' and 'shape', once each");
      }
      if (!accept(",") && !rest_.starts_with('}')) damaged("',' or '}'");
    }
    if (!descr || !fortran_order || !shape) damaged("'descr', 'fortran_order' and 'shape'");
    return {*descr, *fortran_order, *std::move(shape)};
  }

 private:
  [[noreturn]] static void damaged(std::string_view expected) {
    refuse("the header is damaged: expected ", expected);
  }

  bool accept(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) damaged(cat('\'', text, '\''));
  }

  std::string_view string() {
    accept("u");  // From Python 2.
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'' && !accept("'")) damaged("a string");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) damaged("the end of a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Dims sizes() {
    Dims shape;
    expect("(");
    while (!accept(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
      if (error != std::errc{} || size < 0) damaged("a size from 0 up");
      rest_ = {end, rest_.end()};
      shape.push_back(size);
      accept("L");  // From Python 2.
      if (!accept(",") && !rest_.starts_with(')')) damaged("',' or ')'");
    }
    return shape;
  }

  std::string_view rest_;
};

// Takes the header off `bytes`.
Header read_header(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) refuse("not a .npy file", mistaken_format(bytes));
  const auto take = [&bytes](std::uint64_t count) {
    if (count > bytes.size()) refuse("the file is cut short, within its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  take(kMagic.size());
  const std::uint64_t major = little_endian(take(2)) & 0xFFU;
  if (major < 1 || major > 3) refuse("this is version ", major, " of .npy; Andon reads 1 to 3");
  const std::uint64_t length = little_endian(take(major == 1 ? 2 : 4));
  if (length > kMaxNpyHeaderBytes) {
    fail(ErrorKind::limit, "a header of ", length, " bytes is past the limit of ",
         kMaxNpyHeaderBytes);
  }
  const std::string_view text = take(length);
  if (text.ends_with('\r') && bytes.starts_with('\n')) {
    refuse("the file was damaged by a conversion of line ends; copy it as binary");
  }
  return HeaderReader(text).read();
}

std::string foreign_type(char code, int bytes) {
  switch (code) {
    case 'c': return cat("complex", 8 * std::int64_t{bytes});
    case 'f': return cat("float", 8 * std::int64_t{bytes});
    case 'O': return "object";
    case 'U':
    case 'S': return "string";
    case 'M': return "datetime64";
    case 'm': return "timedelta64";
    case 'V': return "void";
    default: return "unknown";
  }
}

StoredType stored_type(std::string_view descr, std::optional<DType> wanted) {
  const bool big_endian = descr.starts_with('>');
  const std::string_view rest = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const char code = rest.empty() ? ' ' : rest[0];
  int bytes = 0;
  if (rest.empty() || std::from_chars(rest.begin() + 1, rest.end(), bytes).ptr != rest.end())
    bytes = 0;
  const bool wide = bytes == 2 || bytes == 4 || bytes == 8;
  if (code == 'f' && wide) return {Kind::ieee_float, bytes, big_endian};
  if (code == 'i' && (wide || bytes == 1)) return {Kind::signed_integer, bytes, big_endian};
  if (code == 'u' && (wide || bytes == 1)) return {Kind::unsigned_integer, bytes, big_endian};
  if (rest == "b1" || rest == "?") return StoredType::of(boolean);
  if (rest == "V2" && wanted == bf16) return {Kind::bfloat, 2, big_endian};  // From ml_dtypes.
  refuse("it holds ", foreign_type(code, bytes), " elements (", in_quotes(descr.substr(0, 40)),
         "), and Andon reads floats, integers and bools");
}

DType chosen_type(StoredType stored, std::optional<DType> wanted) {
  if (!wanted) {
    if (stored.is_float()) return stored.bytes == 2 ? f16 : f32;
    if (!stored.is_integer()) return boolean;
    if (stored.bytes == 1) return stored.is(i8) ? i8 : u8;
    return stored.bytes < 4 || stored.is(i32) ? i32 : i64;
  }
  const bool default_float = stored.is_float() && stored.bytes == 8 && is_float(*wanted);
  const bool stands_for_bf16 = stored.is(f32) && wanted == bf16;
  if (stored.is(*wanted) || default_float || stands_for_bf16 ||
      (stored.is_integer() && is_integer(*wanted))) {
    return *wanted;
  }
  refuse("it holds ", stored.name(), ", and ", *wanted, " is needed; save it with .astype('",
         StoredType::of(wanted == bf16 ? f32 : *wanted).name(), "')");
}

Tensor read_array(std::string_view bytes, const std::string& path, std::optional<DType> wanted) {
  const Header header = read_header(bytes);
  const StoredType stored = stored_type(header.descr, wanted);
  const DType dtype = chosen_type(stored, wanted);
  const auto needed = static_cast<std::size_t>(stored_bytes(header.shape, stored.bytes));
  if (bytes.size() < needed) {
    refuse("the file is cut short: ", stored.name(), header.shape, " takes ", needed,
           " bytes, and there are ", bytes.size());
  }
  Dims laid_out = header.shape;
  if (header.fortran_order) std::ranges::reverse(laid_out);
  const auto [tensor, rounded] =
      convert_elements(bytes.substr(0, needed), stored, dtype, std::move(laid_out));

  if (bytes.size() > needed) {
    log(LogLevel::warn,
        cat(path, ": ", bytes.size() - needed, " bytes after the array are ignored"));
  }
  if (!stored.is(dtype) && (rounded || !stored.is(f32))) {
    log(LogLevel::warn, cat(path, ": ", stored.name(), " was converted to ", dtype));
  }
  if (!header.fortran_order) return tensor;
  return tensor.view(header.shape, {tensor.strides().rbegin(), tensor.strides().rend()})
      .contiguous();
}

std::string header_for(const Tensor& tensor) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kPreamble = kMagic.size() + 4;
  const DType dtype = tensor.dtype();
  std::string text = "{'descr': '";
  const char letter = is_float(dtype) ? 'f' : ir::traits(dtype).is_signed ? 'i' : 'u';
  text += cat(size_of(dtype) == 1 ? '|' : '<', dtype == boolean ? 'b' : letter, size_of(dtype));
  text += "', 'fortran_order': False, 'shape': (";
  for (const std::int64_t size : tensor.shape()) text += cat(text.back() == '(' ? "" : ", ", size);
  text += tensor.rank() == 1 ? ",), }" : "), }";
  text.append(kAlignment - 1 - (kPreamble + text.size()) % kAlignment, ' ');
  text += '\n';
  return cat(kMagic, little_endian_bytes(1, 2), little_endian_bytes(text.size(), 2), text);
}

}  // namespace

Tensor read_npy(std::string_view bytes, const std::string& path, std::optional<DType> wanted) {
  try {
    return read_array(bytes, path, wanted);
  } catch (const Error& error) {
    fail(error.kind(), path, ": ", error.what());
  }
}

}  // namespace runtime

Tensor load_npy(const std::string& path, std::optional<DType> wanted) {
  return runtime::read_npy(map_file(path, INT64_MAX).bytes, path, wanted);
}

void save_npy(const std::string& path, const Tensor& tensor) {
  if (!tensor.defined()) fail(ErrorKind::input, path, ": the tensor to save is not defined");
  const Tensor plain =
      tensor.to("cpu").astype(tensor.dtype() == bf16 ? f32 : tensor.dtype()).contiguous();
  const std::string header = runtime::header_for(plain);
  write_file(path, std::array<std::string_view, 2>{header, runtime::bytes_of(plain)});
}

}  // namespace andon
