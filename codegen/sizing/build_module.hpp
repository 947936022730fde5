// The last steps of the pipeline, from a sized plan to a Module.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/sizing/sized_plan.hpp"
#include "ir/module/module.hpp"

namespace andon::codegen {

/// A kernel that a module needs the code of.
struct CodeRequest {
  const std::shared_ptr<const ir::Kernel>& kernel;
  const Schedule& schedule;
};

/// Gives the code for each request, on up to `threads` threads. Requests may repeat. This is where
/// a cache comes in: the compiler itself keeps no code.
using CodeSource = std::function<std::vector<std::shared_ptr<const ir::Code>>(
    std::span<const CodeRequest> requests, int threads)>;

/// The key and the title of a request's code, with an empty binary.
ir::Code name_code(const Target& target, const CodeRequest& request);

/// A source that emits each distinct kernel, and remembers nothing.
CodeSource uncached_code(Target target);

/// A module in which every dispatch waits for the one before it.
ir::Module build_module(const SizedPlan& sized, const Target& target, const CodeSource& source);

/// Clears `waits` on each dispatch that may overlap all those since the last wait: it reads nothing
/// that they write, and writes nothing that they read or write. This compares memory ranges, since
/// buffers and workspaces that are unrelated in the graph may share part of the arena.
void place_barriers(ir::Module& module);

}  // namespace andon::codegen
