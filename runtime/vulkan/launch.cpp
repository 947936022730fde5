#include "runtime/vulkan/launch.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "runtime/vulkan/argument_tables.hpp"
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

/// What a module needs for each submission slot that runs it.
struct Binding {
  explicit Binding(const LaunchSetup& setup)
      : status(setup.device, setup.module->status_words * std::int64_t{sizeof(std::uint32_t)},
               Placement::host, "the guards' status"),
        tables(setup.device, *setup.module, setup.resident, status.address()) {}
  /// On the host, where reading it costs no copy. Kernels write it only when a guard trips.
  Buffer status;
  ArgumentTables tables;
  std::array<std::unique_ptr<Recording>, 3> recordings;  ///< By Timing.
};

class VulkanLaunch final : public LoadedModule {
 public:
  explicit VulkanLaunch(LaunchSetup setup) : setup_(std::move(setup)) {}

  void run(const Call& call) const override {
    setup_.device.require_usable();
    const auto [index, lock] = take_slot();
    SubmissionSlot& slot = setup_.slots[index];
    if (bindings_[index] == nullptr) bindings_[index] = std::make_unique<Binding>(setup_);
    Binding& binding = *bindings_[index];
    const Timing timing = timing_of(call);
    std::unique_ptr<Recording>& recording = binding.recordings[static_cast<std::size_t>(timing)];
    if (recording == nullptr) recording = record(binding.tables, timing);

    slot.begin();
    bind_ports(call, slot, binding.tables);
    const std::int64_t scratch_bytes = setup_.module->arena_bytes;
    const Buffer& arena = slot.arena(scratch_bytes);
    binding.tables.set_base(binding.tables.arena_base(), arena.address());
    const auto status = std::as_writable_bytes(call.status);
    std::copy(status.begin(), status.end(), binding.status.mapped());

    slot.execute(recording->commands.handle());

    std::copy_n(binding.status.mapped(), status.size(), status.begin());
    if (call.scratch_copy != nullptr) {
      setup_.device.stager().download(arena, 0,
                                      {call.scratch_copy, static_cast<std::size_t>(scratch_bytes)});
    }
    if (recording->timer) report(*recording->timer, *call.timings);
  }

 private:
  std::pair<std::size_t, std::unique_lock<std::mutex>> take_slot() const {
    for (std::size_t i = 0; i < setup_.slots.size(); ++i) {
      std::unique_lock lock(setup_.slots[i].mutex(), std::try_to_lock);
      if (lock.owns_lock()) return {i, std::move(lock)};
    }
    const std::size_t turn = next_turn_++ % setup_.slots.size();
    return {turn, std::unique_lock(setup_.slots[turn].mutex())};
  }

  void bind_ports(const Call& call, SubmissionSlot& slot, ArgumentTables& tables) const {
    std::size_t port = 0;
    for (const Tensor& input : call.inputs) {
      tables.set_base(port, input.on_host() ? slot.stage_input(port, host_bytes(input))
                                            : address_on(setup_.device, input));
      ++port;
    }
    for (const Tensor& output : call.outputs) {
      tables.set_base(port, output.on_host() ? slot.stage_output(port, host_bytes(output))
                                             : address_on(setup_.device, output));
      ++port;
    }
  }

  std::unique_ptr<Recording> record(const ArgumentTables& tables, Timing timing) const {
    const std::vector<ir::Dispatch>& dispatches = setup_.module->dispatches;
    auto recording = std::make_unique<Recording>(setup_.device);
    std::optional<Timer>& timer = recording->timer;
    const bool per_step = timing == Timing::per_step;
    if (timing != Timing::none) timer.emplace(setup_.device, per_step ? dispatches.size() + 1 : 2);
    recording->commands.record([&](const Recorder& recorder) {
      if (timer) {
        timer->reset(recorder);
        timer->mark(recorder, 0);
      }
      for (std::size_t i = 0; i < dispatches.size(); ++i) {
        // Dispatches that overlapped could not be timed apart.
        if (dispatches[i].waits || (per_step && i > 0)) recorder.barrier(Hazard::kernel_to_kernel);
        record_grids(recorder, i, tables.address(i));
        if (timer && per_step) timer->mark(recorder, i + 1);
      }
      if (timer && !per_step) timer->mark(recorder, 1);
      if (setup_.module->status_words > 0) recorder.barrier(Hazard::kernel_to_host);
    });
    return recording;
  }

  void record_grids(const Recorder& recorder, std::size_t dispatch, std::uint64_t table) const {
    const auto& work = std::get<ir::VulkanWork>(setup_.module->dispatches[dispatch].work);
    for (const ir::Grid& grid : work.grids) {
      if (grid.waits) recorder.barrier(Hazard::kernel_to_kernel);
      recorder.bind(setup_.pipelines[dispatch]->pipeline(grid.shader));
      recorder.dispatch(setup_.device.pipelines().layout(),
                        {table, grid.first, grid.end, grid.pass}, grid.groups);
    }
  }

  void report(Timer& timer, Timings& timings) const {
    timer.read();
    const std::vector<ir::Dispatch>& dispatches = setup_.module->dispatches;
    timings.device_seconds = timer.seconds(0, timings.per_step ? dispatches.size() : 1);
    if (!timings.per_step) return;
    timings.steps.assign(setup_.module->steps, 0.0);
    for (std::size_t i = 0; i < dispatches.size(); ++i) {
      timings.steps[dispatches[i].step] = timer.seconds(i, i + 1);
    }
  }

  LaunchSetup setup_;
  /// Each is made on first use, and is guarded by its slot's mutex.
  mutable std::array<std::unique_ptr<Binding>, std::tuple_size_v<SubmissionSlots>> bindings_;
  mutable std::atomic<std::size_t> next_turn_{0};
};

}  // namespace

std::unique_ptr<LoadedModule> make_launch(LaunchSetup setup) {
  return std::make_unique<VulkanLaunch>(std::move(setup));
}

}  // namespace andon::runtime::vulkan
