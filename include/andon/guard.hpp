// What a guard reports when it finds a NaN, an infinity or a wrong result.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "andon/error.hpp"
#include "andon/graph.hpp"

namespace andon {

enum class FaultKind : std::uint8_t { nan, positive_inf, negative_inf, deviation };
/// "NaN", "+Inf", "-Inf" or "deviation".
std::string_view to_string(FaultKind kind);

/// One element on the path from a fault's origin to the guard that caught it.
struct FaultStep {
  Source source;          ///< Its `op` is "input", "weight" or "constant" for bad data.
  std::string primitive;  ///< The step of that op: "div" within "softmax".
  Dims index;
  double value = 0;
};

/// What a tripped guard found.
struct GuardReport {
  FaultKind kind = FaultKind::nan;  ///< At its origin. An Inf may reach the guard as a NaN.
  FaultStep origin;                 ///< Where it was made from healthy operands, or came in.
  std::vector<double> operands;     ///< The values that the origin was made from.
  std::string cause;                ///< A common cause in words, or empty.
  std::vector<FaultStep> chain;     ///< From the origin to the guarded value, both included.
  std::string output;               ///< The output that held it; empty for any other guard.
  Dims index;                       ///< The first bad element of the guarded value.
  double expected = 0;              ///< For a deviation: the reference's value,
  double tolerance = 0;             ///< and how far from it the kernel's was allowed to be.
  std::string reproducer;           ///< The folder that replays it, when one was asked for.
  std::string message;              ///< All of this as text.
};

class GuardError : public Error {
 public:
  explicit GuardError(GuardReport report)
      : Error(ErrorKind::guard, report.message),
        report_(std::make_shared<const GuardReport>(std::move(report))) {}
  const GuardReport& report() const noexcept { return *report_; }

 private:
  std::shared_ptr<const GuardReport> report_;  // Shared, so that copying the exception can't throw.
};

}  // namespace andon
