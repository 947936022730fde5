#include "engine/guards/written_elements.hpp"

#include <algorithm>
#include <span>

#include "engine/reference/indexing.hpp"
#include "ir/types/number.hpp"

namespace andon::engine::guards {

WrittenElements::WrittenElements(const FinishedCall& call, int output)
    : call_(call), output_(output), write_(call.prepared.outputs[output].write) {}

Dims WrittenElements::index(std::int64_t position) const {
  Dims index = reference::unflatten(position, call_.outputs[output_].shape());
  if (write_ < 0) return index;
  const ir::Write& write = call_.prepared.writes[write_];
  if (!write.is_whole()) index[write.axis] = target(write, index);
  return index;
}

bool WrittenElements::is_overwritten(std::int64_t position) const {
  if (write_ < 0) return false;
  const std::span<const ir::Write> writes = call_.prepared.writes;
  const Dims at = index(position);
  return std::ranges::any_of(writes.subspan(write_ + 1), [&](const ir::Write& later) {
    return later.input == writes[write_].input && covers(later, at);
  });
}

std::int64_t WrittenElements::target(const ir::Write& write, const Dims& index) const {
  if (write.indices < 0) return write.start.evaluate(call_.sizes) + index[write.axis];
  Tensor& indices = indices_[write.indices];
  if (!indices.defined()) indices = call_.outputs[write.indices].to("cpu");
  const std::int64_t offset = reference::dot(index, indices.strides()) * size_of(indices.dtype());
  const std::int64_t along =
      ir::load_number(static_cast<const std::byte*>(indices.data()) + offset, indices.dtype())
          .integer;
  return along < 0 ? along + call_.inputs[write.input].shape()[write.axis] : along;
}

bool WrittenElements::covers(const ir::Write& write, const Dims& index) const {
  const std::int64_t count = call_.outputs[write.values].shape()[write.axis];
  Dims source = index;
  for (std::int64_t i = 0; i < count; ++i) {
    source[write.axis] = i;
    if (target(write, source) == index[write.axis]) return true;
  }
  return false;
}

}  // namespace andon::engine::guards
