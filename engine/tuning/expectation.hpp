// What a kernel's default schedule stored, as the standard that other schedules are held to.
#pragma once

#include <span>
#include <vector>

#include "andon/tensor.hpp"
#include "ir/kernel/kernel.hpp"

namespace andon::engine {

/// The relative difference that two right schedules may show in one element. They add in different
/// orders, and either may skip a rounding that the kernel allows.
double schedule_tolerance(const ir::Kernel& kernel);

class Expectation {
 public:
  /// The written buffers before and after the run. Each is of rank 1, and on the host.
  Expectation(std::span<const Tensor> before, std::vector<Tensor> after, double tolerance);

  /// False if the run stored a NaN, or nothing but zeros and infinities, as a wrong schedule might
  /// too.
  bool is_informative() const { return has_numbers_ && !has_nan_; }

  /// Integers must be equal. A float's error is relative to its size plus a typical element's; it
  /// must be within the tolerance, and on average within an eighth of that.
  bool is_met_by(std::span<const Tensor> results) const;

 private:
  struct Stored {
    Tensor values;
    double typical = 0;        ///< The mean magnitude of what the run stored.
    double changed_count = 0;  ///< About how many elements it stored.
  };
  void survey(const Tensor& before, Stored& stored);
  bool matches(const Stored& stored, const Tensor& result) const;

  std::vector<Stored> stored_;
  double tolerance_;
  bool has_numbers_ = false;
  bool has_nan_ = false;
};

}  // namespace andon::engine
