// The public Executable: tensors by name, over the engine's by position.
#include "andon/executable.hpp"

#include <algorithm>

#include "engine/engine.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

[[noreturn]] void unknown(std::string_view what, std::string_view name,
                          const std::vector<std::string_view>& names) {
  fail(ErrorKind::input, "the graph has no ", what, " '", name, "'", suggestion(name, names));
}

/// Those that are not given stay undefined.
std::vector<Tensor> by_position(std::string_view what, const std::vector<Port>& ports,
                                const TensorMap& given) {
  std::vector<Tensor> tensors(ports.size());
  std::size_t matched = 0;
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (const auto found = given.find(ports[i].name); found != given.end()) {
      tensors[i] = found->second;
      ++matched;
    }
  }
  if (matched == given.size()) return tensors;
  std::vector<std::string_view> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  const auto stray = std::ranges::find_if(
      given, [&](const auto& entry) { return std::ranges::count(names, entry.first) == 0; });
  unknown(what, stray->first, names);
}

}  // namespace

std::vector<Tensor> engine::in_port_order(const std::vector<Port>& ports, const TensorMap& inputs) {
  std::vector<Tensor> tensors = by_position("input", ports, inputs);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (!tensors[i].defined()) {
      fail(ErrorKind::input, "input '", ports[i].name, "', ", ports[i].dtype, ports[i].shape,
           ", is missing");
    }
  }
  return tensors;
}

Executable engine::ExecutableAccess::wrap(std::shared_ptr<Engine> engine) {
  Executable executable;
  executable.engine_ = std::move(engine);
  return executable;
}

Tensor Outputs::operator[](std::string_view name) const {
  std::vector<std::string_view> names;
  for (const auto& [own, tensor] : entries_) {
    if (own == name) return tensor;
    names.push_back(own);
  }
  unknown("output", name, names);
}

Outputs Executable::operator()(const TensorMap& inputs, const TensorMap& outputs) const {
  return (*this)(inputs, outputs, {});
}

Outputs Executable::operator()(const TensorMap& inputs, const TensorMap& outputs,
                               const SizeValues& sizes) const {
  const std::vector<Port>& ports = this->outputs();
  std::vector<Tensor> results = by_position("output", ports, outputs);
  run(engine::in_port_order(this->inputs(), inputs), results, sizes);
  Outputs::Entries entries;
  entries.reserve(ports.size());
  for (std::size_t i = 0; i < ports.size(); ++i) {
    entries.emplace_back(ports[i].name, std::move(results[i]));
  }
  return Outputs(std::move(entries));
}

void Executable::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  engine_->run(inputs, outputs, nullptr);
}

void Executable::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                     const SizeValues& sizes) const {
  engine_->run(inputs, outputs, nullptr, sizes);
}

void Executable::prepare(const SizeRanges& ranges) const { engine_->prepare(ranges); }

const std::vector<Port>& Executable::inputs() const { return engine_->description().inputs; }
const std::vector<Port>& Executable::outputs() const { return engine_->description().outputs; }
const std::vector<Port>& Executable::updates() const { return engine_->description().updates; }
const std::string& Executable::device() const { return engine_->description().device; }
const Target& Executable::target() const { return engine_->description().target; }
std::vector<GuardReport> Executable::reports() const { return engine_->reports(); }

}  // namespace andon
