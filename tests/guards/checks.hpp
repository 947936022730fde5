// What the tests of the guards share.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "andon/executable.hpp"
#include "andon/ops.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {

inline constexpr float kLowest = std::numeric_limits<float>::lowest();

Tensor copy_of(const Tensor& tensor);
/// Overwrites one element of a host tensor.
void poke(const Tensor& tensor, const Dims& index, double value);
/// `tensor`, with those elements overwritten.
Tensor planted(Tensor tensor, const std::vector<std::pair<Dims, double>>& elements);

/// The report of the GuardError that the call throws, if it throws one.
std::optional<GuardReport> stop_report(const Executable& executable, const TensorMap& inputs,
                                       const TensorMap& outputs = {}, const SizeValues& sizes = {});

struct Origin {
  FaultKind kind = FaultKind::nan;
  std::string op;
  std::string name;
  Dims index;
};
testing::AssertionResult names(const std::optional<GuardReport>& report, const Origin& origin);
testing::AssertionResult contains(const std::string& text, const std::string& part);

/// Expects a guard to trip and name `origin`, with these options and on the reference device.
/// Returns the first of the two reports.
GuardReport expect_trip(const Graph& graph, const Options& options, const TensorMap& inputs,
                        const Origin& origin);
/// Expects no report and no diagnosis, with these options and on the reference device.
Outputs expect_silent(const Graph& graph, const Options& options, const TensorMap& inputs);

}  // namespace andon::test
