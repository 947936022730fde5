// The search for one kernel's fastest schedule.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/tuning/expectation.hpp"
#include "engine/tuning/rig.hpp"
#include "engine/tuning/verdict.hpp"

namespace andon::engine {

struct Contender {
  TriedSchedule about;
  codegen::Schedule schedule;
};

/// The default, and then each candidate that runs differently, those of lowest cost first.
std::vector<Contender> list_contenders(const codegen::DefaultSchedule& usual);

/// Whether a challenger is faster by more than noise. `ratios` are its times over its rival's, from
/// runs side by side.
bool wins_clearly(std::vector<double> ratios);

/// For tests. While one exists, it applies to the tuning that its thread does.
class TuningProbe {
 public:
  TuningProbe();
  TuningProbe(const TuningProbe&) = delete;
  TuningProbe& operator=(const TuningProbe&) = delete;
  ~TuningProbe();

  std::function<void(std::vector<Contender>&)> edit;  ///< Changes the list of contenders.
  std::function<double(const Contender&)> clock;      ///< Gives the seconds of each run.
};

/// Candidates are built in batches. Each batch is timed in turns with the best schedule so far, and
/// its fastest takes that one's place if it wins a rematch and gives the default's results.
class Contest {
 public:
  using Clock = std::chrono::steady_clock;

  /// `verdict` has the kernel's extents, and what any earlier contest found at them. The arguments
  /// must outlive this.
  Contest(const TuningDevice& device, const codegen::SizedPlan& sized, int step,
          const std::vector<Contender>& contenders, Verdict& verdict);

  /// Runs the default. False if no values were found on which a wrong schedule would show.
  bool begin();
  /// Tries the next batch, and updates the verdict. After `deadline` it starts to build no more.
  void advance(Clock::time_point deadline);

 private:
  struct Entrant {
    const Contender* contender = nullptr;
    Rig::Loaded loaded{};
    int number = -1;  ///< Among the verdict's schedules.
    std::string refusal{};
    double best = 0;  ///< Its shortest time in this batch.
  };

  bool find_values(const Rig::Loaded& usual);
  std::vector<const Contender*> untried() const;
  std::vector<Entrant> build_batch(Clock::time_point deadline);
  double sample(const Entrant& entrant);
  void time_batch(std::span<Entrant> batch);
  bool challenge(Entrant& entrant);
  bool is_slow() const;

  const TuningDevice& device_;
  const ir::Kernel& kernel_;
  const std::vector<Contender>& contenders_;
  Verdict& verdict_;
  Tuning& tuning_;
  Rig rig_;
  std::optional<Expectation> expected_;
  int runs_ = 1;  ///< Of the kernel, in one sample.
  Entrant leader_;
};

}  // namespace andon::engine
