#include "ir/kernel/plan.hpp"

#include "support/strings.hpp"

namespace andon::ir {

std::string_view to_string(BufferKind kind) {
  switch (kind) {
    case BufferKind::input: return "input";
    case BufferKind::weight: return "weight";
    case BufferKind::constant: return "constant";
    case BufferKind::output: return "output";
    case BufferKind::scratch: return "scratch";
  }
  unhandled_enumerator();
}

bool is_computed(BufferKind kind) {
  switch (kind) {
    case BufferKind::input:
    case BufferKind::weight:
    case BufferKind::constant: return false;
    case BufferKind::output:
    case BufferKind::scratch: return true;
  }
  unhandled_enumerator();
}

std::string print(const Plan& plan) {
  std::string text;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    const Node& node = plan.graph[buffer.node];
    text += cat("buffer ", i, ": ", buffer.kind, ' ', node.dtype, node.shape, " with strides ",
                buffer.strides, ", from ", describe(plan.graph.source_of(buffer.node)), '\n');
  }
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    text += cat("\nstep ", i, ": buffers ", Dims(step.buffers.begin(), step.buffers.end()),
                ", parameters ", step.parameters, '\n', print(*step.kernel));
    for (const Refusal& refusal : step.refusals) {
      text += cat("  not fused with ", describe(plan.graph.source_of(refusal.producer)), ": ",
                  refusal.reason, '\n');
    }
  }
  return text;
}

void verify(const Plan& plan) {
  std::vector<bool> written(plan.buffers.size());
  std::unordered_set<const Kernel*> verified;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    const Kernel& kernel = *step.kernel;
    if (verified.insert(&kernel).second) verify(kernel);
    ensure(step.buffers.size() == kernel.buffers.size() &&
               std::ssize(step.parameters) == kernel.parameters &&
               std::ssize(step.guards) == kernel.guards,
           "step ", i, " doesn't fit its kernel");
    for (std::size_t slot = 0; slot < step.buffers.size(); ++slot) {
      const int id = step.buffers[slot];
      if (plan.buffers[id].updated) continue;
      const bool is_result = is_computed(plan.buffers[id].kind);
      const bool writes = kernel.buffers[slot].written;
      ensure(writes ? is_result && !written[id] : !is_result || written[id], "step ", i,
             " uses buffer ", id, " out of turn");
      written[id] = written[id] || writes;
    }
  }
  for (std::size_t id = 0; id < plan.buffers.size(); ++id) {
    ensure(written[id] || !is_computed(plan.buffers[id].kind), "no step writes buffer ", id);
  }
}

}  // namespace andon::ir
