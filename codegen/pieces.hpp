// Loop partitioning for map kernels, which both backends use. A concat, a pad or an updated slice
// tests the position along one axis, and loads under those tests. Cutting that axis wherever a test
// changes leaves *pieces*, in each of which every test is known. A piece's *body* is the kernel's
// hook without the tests and without the loads that they rule out, so an element costs the same
// however many pieces there are.
//
// Pieces whose bodies differ only in where they load from share one body. A table that is passed
// at run time says where each piece ends, which body it runs, and where that body's loads point.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/kernel/kernel.hpp"

namespace andon::codegen {

/// Up to this many pieces each have a body of their own, numbered as the pieces are.
inline constexpr int kFewPieces = 4;

/// What is compiled into the code.
struct PieceCode {
  struct Body {
    int piece = 0;        ///< The piece that it is derived from.
    bool shared = false;  ///< Other pieces run it too, with its loads moved.
  };

  // The words of a piece's row in the table.
  static constexpr int kEnd = 0;
  static constexpr int kBody = 1;
  /// From here on, for each load of a shared body: the buffer that it reads in this piece, and the
  /// bytes to add to that buffer's address. The sum stands in for the address of its own buffer.
  static constexpr int kLoads = 2;

  int axis = 0;
  int count = 0;
  int row_words = kLoads;
  /// For each test along the axis, in the Expr's order: the first piece after its value changes.
  std::vector<int> flips{};
  std::vector<Body> bodies{};
};

struct PieceBodies {
  ir::Kernel kernel;  ///< The original, with an Expr that holds the bodies instead.
  std::vector<ir::Hook> hooks;

  /// The buffer of each of a body's loads, in the order of the table's words.
  std::vector<int> loaded_buffers(int body) const;
};

struct Pieces {
  PieceCode code;
  PieceBodies bodies;
  std::vector<std::int64_t> table;  ///< A row for each piece, in order. A piece may be empty.
  std::int64_t alignment = 0;       ///< Divides the position at which each piece starts.
  bool has_constant_ends = false;   ///< They are the same at every size.
};

/// The pieces of a map kernel at these sizes. Empty unless they save loads, and need no more than a
/// few times the kernel's code.
std::optional<Pieces> find_pieces(const ir::Kernel& kernel, ir::Parameters parameters);

PieceBodies derive_bodies(const ir::Kernel& kernel, const PieceCode& code);

}  // namespace andon::codegen
