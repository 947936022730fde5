#include "runtime/vulkan/launch.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "runtime/vulkan/argument_tables.hpp"
#include "runtime/vulkan/barriers.hpp"
#include "runtime/vulkan/memory.hpp"
#include "runtime/vulkan/stager.hpp"
#include "runtime/vulkan/timer.hpp"

namespace andon::runtime::vulkan {
namespace {

enum class Timing : std::uint8_t { none, whole, per_step };

Timing timing_of(const Call& call) {
  if (call.timings == nullptr) return Timing::none;
  return call.timings->per_step ? Timing::per_step : Timing::whole;
}

std::span<std::byte> host_bytes(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()),
          static_cast<std::size_t>(tensor.size() * size_of(tensor.dtype()))};
}

struct Recording {
  explicit Recording(Device& device) : commands(device) {}
  std::optional<Timer> timer;
  CommandBuffer commands;
};

/// A launch as one lane runs it.
struct Binding {
  explicit Binding(const LaunchSetup& setup)
      : status(setup.device, setup.sized->plan->status_words * std::int64_t{sizeof(std::uint32_t)},
               Placement::host, "the guards' status"),
        tables(setup.device, *setup.sized, setup.resident, status.address()) {}
  /// On the host, where reading it costs no copy. Kernels write it only when a guard trips.
  Buffer status;
  ArgumentTables tables;
  std::array<std::unique_ptr<Recording>, 3> recordings;  ///< By Timing.
};

class VulkanLaunch final : public Launch {
 public:
  explicit VulkanLaunch(LaunchSetup setup)
      : setup_(std::move(setup)), barriers_(place_barriers(*setup_.sized)) {}

  void run(const Call& call) const override {
    setup_.device.require_usable();
    const auto [index, lock] = take_lane();
    Lane& lane = setup_.lanes[index];
    if (bindings_[index] == nullptr) bindings_[index] = std::make_unique<Binding>(setup_);
    Binding& binding = *bindings_[index];
    const Timing timing = timing_of(call);
    std::unique_ptr<Recording>& recording = binding.recordings[static_cast<std::size_t>(timing)];
    if (recording == nullptr) recording = record(binding.tables, timing);

    lane.begin();
    bind_ports(call, lane, binding.tables);
    const std::int64_t scratch_bytes = setup_.sized->scratch_bytes;
    const Buffer& arena = lane.arena(scratch_bytes);
    binding.tables.set_base(binding.tables.arena_base(), arena.address());
    const auto status = std::as_writable_bytes(call.status);
    std::copy(status.begin(), status.end(), binding.status.mapped());

    lane.execute(recording->commands.handle());

    std::copy_n(binding.status.mapped(), status.size(), status.begin());
    if (call.scratch_copy != nullptr) {
      setup_.device.stager().download(arena, 0,
                                      {call.scratch_copy, static_cast<std::size_t>(scratch_bytes)});
    }
    if (recording->timer) report(*recording->timer, *call.timings);
  }

 private:
  std::pair<std::size_t, std::unique_lock<std::mutex>> take_lane() const {
    for (std::size_t i = 0; i < setup_.lanes.size(); ++i) {
      std::unique_lock lock(setup_.lanes[i].mutex(), std::try_to_lock);
      if (lock.owns_lock()) return {i, std::move(lock)};
    }
    const std::size_t turn = next_turn_++ % setup_.lanes.size();
    return {turn, std::unique_lock(setup_.lanes[turn].mutex())};
  }

  void bind_ports(const Call& call, Lane& lane, ArgumentTables& tables) const {
    std::size_t port = 0;
    for (const Tensor& input : call.inputs) {
      tables.set_base(port, input.on_host() ? lane.bring_in(port, host_bytes(input))
                                            : address_on(setup_.device, input));
      ++port;
    }
    for (const Tensor& output : call.outputs) {
      tables.set_base(port, output.on_host() ? lane.take_out(port, host_bytes(output))
                                             : address_on(setup_.device, output));
      ++port;
    }
  }

  std::unique_ptr<Recording> record(const ArgumentTables& tables, Timing timing) const {
    const std::size_t steps = setup_.sized->steps.size();
    auto recording = std::make_unique<Recording>(setup_.device);
    std::optional<Timer>& timer = recording->timer;
    const bool per_step = timing == Timing::per_step;
    if (timing != Timing::none) timer.emplace(setup_.device, per_step ? steps + 1 : 2);
    recording->commands.record([&](const Recorder& recorder) {
      if (timer) {
        timer->reset(recorder);
        timer->mark(recorder, 0);
      }
      for (std::size_t i = 0; i < steps; ++i) {
        if (!setup_.sized->steps[i].skipped) {
          // Steps that overlapped could not be timed apart.
          if (barriers_[i] || (per_step && i > 0)) recorder.barrier(Hazard::kernel_to_kernel);
          record_step(recorder, i, tables.address(i));
        }
        if (timer && per_step) timer->mark(recorder, i + 1);
      }
      if (timer && !per_step) timer->mark(recorder, 1);
      if (setup_.sized->plan->status_words > 0) recorder.barrier(Hazard::kernel_to_host);
    });
    return recording;
  }

  void record_step(const Recorder& recorder, std::size_t step, std::uint64_t table) const {
    std::int64_t place = 0;
    for (const planner::GpuPass& pass : setup_.sized->steps[step].schedule.gpu->passes) {
      if (place > 0 && pass.waits) recorder.barrier(Hazard::kernel_to_kernel);
      recorder.bind(setup_.code[step]->pipeline(pass.shader));
      for (const auto& dispatch : planner::fold_workgroups(setup_.target, pass.workgroups)) {
        recorder.dispatch(setup_.device.pipelines().layout(),
                          {table, dispatch.first, dispatch.end, place}, dispatch.groups);
      }
      ++place;
    }
  }

  void report(Timer& timer, Timings& timings) const {
    timer.read();
    const std::size_t steps = setup_.sized->steps.size();
    timings.device_seconds = timer.seconds(0, timings.per_step ? steps : 1);
    if (!timings.per_step) return;
    timings.steps.resize(steps);
    for (std::size_t i = 0; i < steps; ++i) timings.steps[i] = timer.seconds(i, i + 1);
  }

  LaunchSetup setup_;
  std::vector<bool> barriers_;
  /// Each is made on first use, and is guarded by its lane's mutex.
  mutable std::array<std::unique_ptr<Binding>, std::tuple_size_v<Lanes>> bindings_;
  mutable std::atomic<std::size_t> next_turn_{0};
};

}  // namespace

std::unique_ptr<Launch> make_launch(LaunchSetup setup) {
  return std::make_unique<VulkanLaunch>(std::move(setup));
}

}  // namespace andon::runtime::vulkan
