#include "engine/state.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>

#include "engine/bind.hpp"
#include "runtime/device_copy.hpp"
#include "runtime/device_memory.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

using runtime::CopyRegion;
using runtime::TensorAccess;

/// The copies that scatter row-major `values` into `target`, with their addresses as `byte_span`
/// counts them. An index that is out of range is skipped, as a kernel skips it.
std::vector<CopyRegion> scattered_regions(const ir::Write& write, const Tensor& target,
                                          const Tensor& indices, const Tensor& values) {
  const std::int64_t width = size_of(target.dtype());
  const std::int64_t length = target.shape()[write.axis];
  std::vector<CopyRegion> elements;
  for (std::int64_t number = -1; std::int64_t index : indices.to_integers()) {
    std::int64_t rest = ++number;
    if (index < 0 && write.wraps) index += length;
    if (index < 0 || index >= length) continue;
    std::int64_t offset = 0;
    for (int axis = target.rank(); axis-- > 0; rest /= values.shape()[axis]) {
      offset += (axis == write.axis ? index : rest % values.shape()[axis]) * target.strides()[axis];
    }
    elements.push_back({static_cast<std::int64_t>(TensorAccess::address(values)) + number * width,
                        static_cast<std::int64_t>(TensorAccess::address(target)) + offset * width,
                        width});
  }
  std::ranges::sort(elements, {}, [](const CopyRegion& r) { return std::pair(r.to, r.from); });
  std::vector<CopyRegion> regions;
  for (const CopyRegion& element : elements) {
    CopyRegion* last = regions.empty() ? nullptr : &regions.back();
    // The values were read from their targets, so those with equal indices are equal.
    if (last != nullptr && element.to < last->to + last->bytes) continue;
    if (last != nullptr && element.to == last->to + last->bytes &&
        element.from == last->from + last->bytes) {
      last->bytes += width;
    } else {
      regions.push_back(element);
    }
  }
  return regions;
}

/// Stores the output numbered `source` in the elements that `write` changes.
void store_write(const CallState& call, const ir::Write& write, int source) {
  const Tensor& target = call.inputs[write.input];
  const Tensor& values = call.outputs[source];
  if (write.is_whole()) {
    target.copy_from(values);
  } else if (write.indices < 0) {
    const std::int64_t offset = write.start.evaluate(call.sizes) * target.strides()[write.axis];
    target.view(values.shape(), target.strides(), offset).copy_from(values);
  } else {
    runtime::copy_regions(target, values,
                          scattered_regions(write, target, call.outputs[write.indices], values));
  }
}

}  // namespace

void undo_writes(const CallState& call) {
  for (const ir::Write& write : std::views::reverse(call.prepared.writes)) {
    if (write.saved >= 0) store_write(call, write, write.saved);
  }
}

void redo_writes(const CallState& call) {
  for (const ir::Write& write : call.prepared.writes) {
    if (write.saved >= 0) store_write(call, write, write.values);
  }
}

void make_writes(const CallState& call) {
  for (const ir::Write& write : call.prepared.writes) store_write(call, write, write.values);
}

AliasCheck::AliasCheck(const Engine::Description& description, std::span<const Tensor> weights)
    : description_(description), updated_(description.inputs.size()) {
  for (const ir::Update& update : description.graph->updates) updated_[update.input] = true;
  for (std::size_t i = 0; i < weights.size(); ++i) add(weights_, weights[i], Role::weight, i);
  std::sort(weights_.begin(), weights_.end());
}

bool AliasCheck::Extent::operator<(const Extent& other) const {
  return std::tie(allocation, bytes.low) < std::tie(other.allocation, other.bytes.low);
}

void AliasCheck::add(std::vector<Extent>& extents, const Tensor& tensor, Role role,
                     std::size_t port) {
  if (tensor.size() == 0) return;
  extents.push_back({reinterpret_cast<std::uintptr_t>(TensorAccess::memory(tensor)),
                     runtime::byte_span(tensor), &tensor, role, port});
}

void AliasCheck::check(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  ports_.clear();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    add(ports_, inputs[i], updated_[i] ? Role::updated : Role::input, i);
    if (updated_[i]) check_distinct_elements("updated input", description_.inputs[i], inputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) add(ports_, outputs[i], Role::output, i);
  std::sort(ports_.begin(), ports_.end());
  all_.resize(ports_.size() + weights_.size());
  std::merge(ports_.begin(), ports_.end(), weights_.begin(), weights_.end(), all_.begin());

  // In this order, an extent can meet only those that start before it ends.
  for (auto a = all_.begin(); a != all_.end(); ++a) {
    for (auto b = a + 1; b != all_.end(); ++b) {
      if (b->allocation != a->allocation || b->bytes.low >= a->bytes.high) break;
      check_pair(*a, *b);
    }
  }
}

void AliasCheck::check_pair(const Extent& a, const Extent& b) const {
  const auto [first, second] = std::minmax(a, b, [](const Extent& x, const Extent& y) {
    return std::pair(x.role != Role::updated, x.port) < std::pair(y.role != Role::updated, y.port);
  });
  if (first.role == Role::updated && runtime::share_bytes(*a.tensor, *b.tensor)) {
    fail(ErrorKind::input, name_of(first), " overlaps ", name_of(second),
         ", and must have its elements to itself");
  }
}

std::string AliasCheck::name_of(const Extent& extent) const {
  const ir::Graph& graph = *description_.graph;
  switch (extent.role) {
    case Role::updated: return cat("updated input '", description_.inputs[extent.port].name, "'");
    case Role::input: return cat("input '", description_.inputs[extent.port].name, "'");
    case Role::weight: return cat("weight '", graph[graph.weights[extent.port]].name, "'");
    case Role::output: return cat("output '", description_.outputs[extent.port].name, "'");
  }
  unhandled_enumerator();
}

}  // namespace andon::engine
