#include "ir/graph/primitive.hpp"

#include "ir/types/enum_table.hpp"

namespace andon::ir {
namespace {

constexpr PrimitiveTraits primitive_row(NodeKind kind) {
  using enum PrimitiveClass;
  switch (kind) {
    case NodeKind::input: return {kind, "input", "input", leaf};
    case NodeKind::weight: return {kind, "weight", "weight", leaf};
    case NodeKind::constant: return {kind, "constant", "constant", leaf};
    case NodeKind::size: return {kind, "size", "size", leaf};
    case NodeKind::iota: return {kind, "iota", "arange", leaf};
    case NodeKind::reshape: return {kind, "reshape", "reshape", view};
    case NodeKind::permute: return {kind, "permute", "transpose", view};
    case NodeKind::broadcast: return {kind, "broadcast", "broadcast_to", view};
    case NodeKind::slice: return {kind, "slice", "slice", view};
    case NodeKind::map: return {kind, "map", "map", elementwise};
    case NodeKind::gather: return {kind, "gather", "take", indexing};
    case NodeKind::concat: return {kind, "concat", "concat", indexing};
    case NodeKind::window: return {kind, "window", "unfold", indexing};
    case NodeKind::update_slice: return {kind, "update_slice", "update_slice", indexing};
    case NodeKind::scatter: return {kind, "scatter", "scatter", loop};
    case NodeKind::argsort: return {kind, "argsort", "argsort", loop};
    case NodeKind::reduce: return {kind, "reduce", "reduce", loop};
    case NodeKind::scan: return {kind, "cumsum", "cumsum", loop};
    case NodeKind::contract: return {kind, "matmul", "matmul", loop};
    case NodeKind::guard: return {kind, "guard", "guard", check};
  }
  return {};
}

constexpr auto kPrimitives = enum_table<NodeKind, primitive_row>();

}  // namespace

const PrimitiveTraits& traits(NodeKind kind) { return kPrimitives[static_cast<std::size_t>(kind)]; }

std::span<const PrimitiveTraits> all_primitives() { return kPrimitives; }

}  // namespace andon::ir
