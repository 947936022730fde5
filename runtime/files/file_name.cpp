#include "andon/files.hpp"
#include "support/digest.hpp"
#include "support/names.hpp"
#include "support/strings.hpp"

namespace andon {

// Percent-encodes the name, as in a URL. An escape is always '%' and two hex digits, so the other
// uses of '%' below can't be mistaken for one.
std::string safe_file_name(std::string_view name) {
  constexpr std::size_t kLongest = 200;  // File systems take 255 bytes, an extension included.
  constexpr std::size_t kKept = kLongest - kDigestDigits - 2;
  constexpr std::string_view kHex = "0123456789ABCDEF";
  if (name.empty()) return "%";
  std::string safe;
  std::size_t cut = 0;
  for (std::string_view rest = name; !rest.empty();) {
    const CodePoint c = first_code_point(rest);
    const bool plain = c.value >= ' ' && c.value != 0x7F && c.value != '/' && c.value != '\\' &&
                       c.value != '%' && (c.value != '.' || !safe.empty());
    const auto byte = static_cast<unsigned char>(rest[0]);
    safe += plain ? cat(rest.substr(0, c.length)) : cat('%', kHex[byte >> 4U], kHex[byte & 15U]);
    rest.remove_prefix(plain ? c.length : 1);
    if (safe.size() <= kKept) cut = safe.size();
  }
  if (safe.size() <= kLongest) return safe;
  return cat(safe.substr(0, cut), "%~", digest("", name));
}

}  // namespace andon
