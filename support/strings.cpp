#include "support/strings.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/checked.hpp"

namespace andon::inline support {
namespace {

template <typename T>
void append_number(std::string& text, T number) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, char part) { text += part; }
void append(std::string& text, double part) {
  append_number(text, std::isnan(part) ? std::abs(part) : part);
}
void append(std::string& text, float part) {
  append_number(text, std::isnan(part) ? std::abs(part) : part);
}
void append(std::string& text, std::int64_t part) { append_number(text, part); }

void raise(ErrorKind kind, const std::string& message) { throw Error(kind, message); }

void unhandled_enumerator() {
  fail(ErrorKind::internal, "internal error: an enum holds none of its enumerators");
}

void size_overflow() { fail(ErrorKind::limit, "a size does not fit in 64 bits"); }

std::string suggestion(std::string_view word, std::span<const std::string_view> choices) {
  constexpr std::size_t kLongestWord = 200;  // Edit distance takes quadratic time.
  if (word.size() > kLongestWord) return {};
  std::size_t best = std::max<std::size_t>(2, word.size() / 3) + 1;
  std::string_view closest;
  for (const std::string_view choice : choices) {
    if (choice.size() > kLongestWord) continue;
    const std::size_t distance = edit_distance(word, choice);
    if (distance < best && distance < std::max(word.size(), choice.size())) {
      best = distance;
      closest = choice;
    }
  }
  return closest.empty() ? "" : cat("; did you mean '", closest, "'?");
}

}  // namespace andon::inline support
