#include "runtime/vulkan/launch.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <limits>
#include <optional>

#include "runtime/vulkan/argument_tables.hpp"
#include "runtime/vulkan/hardware/long_calls.hpp"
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
  /// Records one more submission.
  template <typename Write>
  void add(Device& device, const Write& write) {
    commands.emplace_back(device).record(write);
    handles.push_back(commands.back().handle());
  }

  Timing timing = Timing::none;
  std::optional<Timer> timer;
  std::deque<CommandBuffer> commands;
  std::vector<VkCommandBuffer> handles;
  int indirect_grids = 0;
  Submissions submissions;  ///< Only for a long call.
};

/// What a module needs for each submission slot that runs it.
struct Binding {
  explicit Binding(const LaunchSetup& setup)
      : status(setup.device, setup.module->status_words * std::int64_t{sizeof(std::uint32_t)},
               Placement::host, "the guards' status"),
        tables(setup.device, *setup.module, setup.resident, status.address()),
        grids(setup.device, *setup.module) {}
  /// On the host, where reading it costs no copy. Kernels write it only when a guard trips.
  Buffer status;
  ArgumentTables tables;
  IndirectGrids grids;
  /// Each by Timing: for calls with the module's own grids, and for all others.
  std::array<std::unique_ptr<Recording>, 3> direct;
  std::array<std::unique_ptr<Recording>, 3> indirect;
  std::unique_ptr<Recording> split;  ///< For the last long call.
};

class VulkanPendingRun final : public PendingRun {
 public:
  VulkanPendingRun(const Device& device, SubmissionSlot& slot) : device_(device), slot_(slot) {}

  ~VulkanPendingRun() override {
    if (!started_ || !driver_callable()) return;
    try {
      collect();
    } catch (
        const Error&) {  // NOLINT(bugprone-empty-catch): the device is lost, as later uses say.
    }
  }

  /// The caller must hold the slot's mutex.
  void start(std::span<const VkCommandBuffer> kernels, const SubmitOptions& options,
             const Buffer& on_device, std::span<std::byte> on_host) {
    status_.on_device = on_device.mapped();
    status_.on_host = on_host;
    slot_.start(kernels, options, status_);
    started_ = true;
  }

  bool done() const override {
    if (status_.collected) return true;
    require_driver();
    const std::unique_lock lock(slot_.mutex(), std::try_to_lock);
    return lock.owns_lock() && !(slot_.holds(status_) && slot_.is_running());
  }

  void wait() override {
    require_driver();
    collect();
    if (!status_.collected) device_.require_usable();  // Another thread's wait for it has failed.
  }

 private:
  void collect() {
    if (status_.collected) return;
    const std::scoped_lock lock(slot_.mutex());
    if (slot_.holds(status_)) slot_.collect();
  }

  const Device& device_;
  SubmissionSlot& slot_;
  PendingStatus status_;
  bool started_ = false;
};

class VulkanLaunch final : public LoadedModule {
 public:
  explicit VulkanLaunch(LaunchSetup setup)
      : setup_(std::move(setup)),
        splitter_(*setup_.module, setup_.max_submission_clocks),
        bindings_(setup_.slots.size()) {}

  void run(const Call& call) const override {
    setup_.device.require_usable();
    const auto [index, lock] = setup_.slots.take();
    SubmissionSlot& slot = setup_.slots[index];
    Recording& recording = set_up(call, index);
    Binding& binding = *bindings_[index];
    const auto status = std::as_writable_bytes(call.status);
    std::copy(status.begin(), status.end(), binding.status.mapped());

    slot.execute(recording.handles);
    if (call.writes != nullptr) call.writes->begun = true;

    slot.finish_downloads();
    std::copy_n(binding.status.mapped(), status.size(), status.begin());
    if (call.scratch_copy != nullptr) {
      const std::int64_t bytes = setup_.module->arena_bytes;
      setup_.device.stager().download(slot.arena(bytes), 0,
                                      {call.scratch_copy, static_cast<std::size_t>(bytes)});
    }
    if (recording.timer) report(*recording.timer, *call.timings);
  }

  std::unique_ptr<PendingRun> submit(const Call& call,
                                     const SubmitOptions& options) const override {
    setup_.device.require_usable();
    const auto [index, lock] = setup_.slots.take();
    const Recording& recording = set_up(call, index);
    const Buffer& on_device = bindings_[index]->status;
    const auto status = std::as_writable_bytes(call.status);
    std::copy(status.begin(), status.end(), on_device.mapped());
    auto pending = std::make_unique<VulkanPendingRun>(setup_.device, setup_.slots[index]);
    pending->start(recording.handles, options, on_device, status);
    return pending;
  }

  void prepare(const Call& call) const override {
    setup_.device.require_usable();
    const auto [index, lock] = setup_.slots.take();
    set_up(call, index);
  }

 private:
  /// Makes the slot numbered `index` ready for the call, and gives the commands to submit.
  Recording& set_up(const Call& call, std::size_t index) const {
    if (bindings_[index] == nullptr) bindings_[index] = std::make_unique<Binding>(setup_);
    Binding& binding = *bindings_[index];
    binding.tables.set_arguments(call.work);
    Recording& recording = splitter_.is_long(call.work) ? long_recording(call, binding)
                                                        : short_recording(call, binding);

    SubmissionSlot& slot = setup_.slots[index];
    slot.begin();
    bind_ports(call, slot, binding.tables);
    binding.tables.set_base(binding.tables.arena_base(),
                            slot.arena(setup_.module->arena_bytes).address());
    slot.record_transfers();
    return recording;
  }

  Recording& short_recording(const Call& call, Binding& binding) const {
    const bool resized = binding.grids.set_counts(call.work);
    const Timing timing = timing_of(call);
    std::unique_ptr<Recording>& recording =
        (resized ? binding.indirect : binding.direct)[static_cast<std::size_t>(timing)];
    if (recording == nullptr || (resized && recording->indirect_grids != binding.grids.count())) {
      recording = record(binding.tables, resized ? &binding.grids : nullptr, timing);
    }
    return *recording;
  }

  /// The cuts move with the sizes, so new ones are recorded afresh. A long call can afford that.
  Recording& long_recording(const Call& call, Binding& binding) const {
    Submissions submissions = splitter_.split(call.work);
    const Timing timing = timing_of(call);
    std::unique_ptr<Recording>& recording = binding.split;
    if (!recording || recording->timing != timing || recording->submissions != submissions) {
      recording = record_split(binding.tables, std::move(submissions), timing);
    }
    return *recording;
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

  /// Without `grids`, every dispatch is direct.
  std::unique_ptr<Recording> record(const ArgumentTables& tables, const IndirectGrids* grids,
                                    Timing timing) const {
    auto recording = start_recording(timing);
    if (grids != nullptr) recording->indirect_grids = grids->count();
    recording->add(setup_.device, [&](const Recorder& recorder) {
      begin_call(recorder, *recording);
      for (std::size_t i = 0; const ir::Dispatch& dispatch : setup_.module->dispatches) {
        begin_dispatch(recorder, *recording, i);
        for (std::size_t g = 0; const auto& grid : std::get<ir::VulkanWork>(dispatch.work).grids) {
          const auto offset = grids != nullptr ? grids->offset(dispatch, g++) : std::nullopt;
          record_grid(recorder, i, tables.address(i), grid, grids, offset);
        }
        ++i;
      }
      end_call(recorder, *recording);
    });
    return recording;
  }

  /// A barrier also orders the work of earlier submissions to its queue, so no more are needed.
  std::unique_ptr<Recording> record_split(const ArgumentTables& tables, Submissions submissions,
                                          Timing timing) const {
    auto recording = start_recording(timing);
    std::size_t begun = 0;
    for (const std::vector<GridPiece>& pieces : submissions) {
      recording->add(setup_.device, [&](const Recorder& recorder) {
        if (&pieces == &submissions.front()) begin_call(recorder, *recording);
        for (const auto& [dispatch, grid] : pieces) {
          while (begun <= dispatch) begin_dispatch(recorder, *recording, begun++);
          record_grid(recorder, dispatch, tables.address(dispatch), grid);
        }
        if (&pieces != &submissions.back()) return;
        while (begun < setup_.module->dispatches.size()) {
          begin_dispatch(recorder, *recording, begun++);
        }
        end_call(recorder, *recording);
      });
    }
    recording->submissions = std::move(submissions);
    return recording;
  }

  std::unique_ptr<Recording> start_recording(Timing timing) const {
    auto recording = std::make_unique<Recording>();
    recording->timing = timing;
    if (timing != Timing::none) recording->timer.emplace(setup_.device, last_mark(timing) + 1);
    return recording;
  }

  std::size_t last_mark(Timing timing) const {
    return timing == Timing::per_step ? setup_.module->dispatches.size() : 1;
  }

  static void begin_call(const Recorder& recorder, Recording& recording) {
    if (!recording.timer) return;
    recording.timer->reset(recorder);
    recording.timer->mark(recorder, 0);
  }

  void begin_dispatch(const Recorder& recorder, Recording& recording, std::size_t number) const {
    // Dispatches that overlapped could not be timed apart.
    const bool timed = recording.timer && recording.timing == Timing::per_step && number > 0;
    if (timed) recording.timer->mark(recorder, number);
    if (timed || setup_.module->dispatches[number].waits) {
      recorder.barrier(Hazard::kernel_to_kernel);
    }
  }

  void end_call(const Recorder& recorder, Recording& recording) const {
    const std::size_t last = last_mark(recording.timing);
    if (recording.timer && last > 0) recording.timer->mark(recorder, last);
    // An application's buffer may be mapped, and so is all memory that the host shares.
    if (setup_.module->status_words > 0 || setup_.device.adapter().adopted ||
        setup_.device.adapter().info.target.gpu.shares_host_memory) {
      recorder.barrier(Hazard::kernel_to_host);
    }
  }

  /// With an `offset` in `grids`, the dispatch is indirect.
  void record_grid(const Recorder& recorder, std::size_t dispatch, std::uint64_t table,
                   const ir::Grid& grid, const IndirectGrids* grids = nullptr,
                   std::optional<std::int64_t> offset = {}) const {
    VkPipelineLayout layout = setup_.device.pipelines().layout();
    if (grid.waits) recorder.barrier(Hazard::kernel_to_kernel);
    recorder.bind(setup_.pipelines[dispatch]->pipeline(grid.shader));
    if (grids != nullptr && offset) {
      // A resizable grid has no idle workgroup, so its end only has to be beyond them all.
      constexpr std::int64_t kNoEnd = std::numeric_limits<std::int32_t>::max();
      recorder.dispatch_indirect(layout, {table, 0, kNoEnd, grid.pass}, grids->memory(), *offset);
    } else {
      recorder.dispatch(layout, {table, grid.first, grid.end, grid.pass}, grid.groups);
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
  CallSplitter splitter_;
  /// Each is made on first use, and is guarded by its slot's mutex.
  mutable std::vector<std::unique_ptr<Binding>> bindings_;
};

}  // namespace

std::unique_ptr<LoadedModule> make_launch(LaunchSetup setup) {
  return std::make_unique<VulkanLaunch>(std::move(setup));
}

}  // namespace andon::runtime::vulkan
