// The options of `compile`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "andon/size.hpp"
#include "andon/tiles.hpp"

namespace andon {

enum class GuardMode : std::uint8_t { off, on, strict };
/// `stop` throws a GuardError. `log` reports once for each guard, and goes on.
enum class GuardAction : std::uint8_t { stop, log };
/// `f16` and `bf16` round the operands of f32 products so that matrix units can take them. `i8`
/// lets a product with a quantised weight round its other operand to 8 bits, by blocks of 32.
enum class Precision : std::uint8_t { exact, f16, bf16, i8 };

struct Options {
  /// "auto" (a hardware GPU if there is one, else the CPU), "cpu", "vulkan", "vulkan:N" or
  /// "reference".
  std::string device = "auto";
  /// Generates code for this target in place of the device's own; see `find_target`.
  std::string target{};
  GuardMode guard = GuardMode::on;
  Precision precision = Precision::exact;
  /// On the CPU. 0 means ANDON_NUM_THREADS, or else every core that the process may use.
  int threads = 0;
  GuardAction action = GuardAction::stop;
  /// Strict guards recompute every `sample_rate`-th element, and allow each op a relative error of
  /// `epsilon`.
  double epsilon = 1e-5;
  std::int64_t sample_rate = 1000;
  /// When set, a tripped guard saves the graph and its inputs here, for `andon run` to replay.
  std::string reproducer_dir{};
  /// Values for named sizes that no input gives.
  SizeValues sizes{};
  /// Forces the tiles of every matmul kernel.
  std::optional<Tiling> tiling{};
  /// Times each kernel's candidate schedules on the device, and keeps the winner in the cache.
  /// Without it nothing is timed, and no earlier winner is used.
  bool tune = false;
  /// How long a compile, a `prepare` or a call at new sizes may tune for. With 0 it times nothing,
  /// and only uses the winners that the cache holds.
  double tune_seconds = 30;
  /// Called as tuning advances, on the thread that waits for it. `done` runs from 0 to 1.
  std::function<void(std::string_view stage, double done)> tune_progress{};
};

std::string_view to_string(GuardMode mode);
std::string_view to_string(GuardAction action);
std::string_view to_string(Precision precision);
/// Each reads an enumerator's name. Any other word is an error that lists the choices.
GuardMode parse_guard_mode(std::string_view word);
GuardAction parse_guard_action(std::string_view word);
Precision parse_precision(std::string_view word);

}  // namespace andon
