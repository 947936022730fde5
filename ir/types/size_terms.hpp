// The normal form behind Size: a polynomial over atoms.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "andon/size.hpp"

namespace andon::ir {

/// A name, or an operation that a polynomial can't express.
struct SizeAtom {
  enum class Kind : std::uint8_t { name, floor_div, min, max };
  Kind kind = Kind::name;
  std::string name{};
  Size left{};
  Size right{};
  int depth = 0;   ///< How deeply other atoms nest within it.
  int weight = 1;  ///< How many atoms it holds, itself included.
};
using SizeFactors = std::vector<std::shared_ptr<const SizeAtom>>;

struct SizeTerm {
  std::int64_t coefficient = 0;
  SizeFactors factors;  ///< Sorted.
};

struct SizeTerms {
  std::vector<SizeTerm> terms;  ///< Highest degree first. None is constant or zero.
};

struct SizeAccess {
  static std::int64_t constant(const Size& size) { return size.constant_; }
  static std::span<const SizeTerm> terms(const Size& size) {
    return size.terms_ ? std::span(size.terms_->terms) : std::span<const SizeTerm>();
  }
  /// The sum of any terms, brought into normal form.
  static Size sum(std::vector<SizeTerm> terms, std::int64_t constant = 0);
};

Size make_atom(SizeAtom::Kind kind, const Size& left, const Size& right);
/// The minimum or maximum of sizes that hold others, with less nesting, if that can be found.
std::optional<Size> flattened_extremum(SizeAtom::Kind kind, const Size& a, const Size& b);
int compare(const SizeAtom& a, const SizeAtom& b);

}  // namespace andon::ir
