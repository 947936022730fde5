// What the compiler made of a graph: its plan, where its time goes, and its code.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "andon/executable.hpp"
#include "andon/target.hpp"

namespace andon {

/// A value that a kernel reads from an earlier one, and why it doesn't compute it itself.
struct RefusedFusion {
  Source producer;
  std::string reason;
};

/// A schedule that the tuner has tried for a kernel.
struct TriedSchedule {
  std::string method;
  /// The scheduler's decisions. Their names and meanings may change with any version.
  std::map<std::string, std::int64_t> choices;
  double cost = 0;      ///< The scheduler's own rank of it: lower is better, and Inf is ruled out.
  double seconds = 0;   ///< For one run, or 0 if it never ran.
  std::string refusal;  ///< Why it could not win, whatever its time. Usually empty.
};

/// What the tuner has found for a kernel.
struct Tuning {
  Dims extents;                          ///< The kernel's, when it was timed.
  std::vector<TriedSchedule> schedules;  ///< The first is the default.
  int winner = 0;                        ///< In `schedules`.
  int untried = 0;                       ///< How many candidates the time did not suffice for.
};

/// One run of a kernel.
struct KernelInfo {
  std::string skeleton;  ///< "map", "reduce", "scan", "matmul" or "attention".
  std::string method;    ///< How it loops, in a few words. Empty when it is skipped.
  /// The stem of its files in a dump, such as "k003_matmul". Kernels that share code share it.
  std::string code;
  bool skipped = false;     ///< It has nothing to do at these sizes.
  std::vector<Source> ops;  ///< The user's ops that it fuses, in order.
  Dims extents;             ///< Its loops' lengths. For a matmul the last three are m, n and k.
  DType operand = f32;      ///< The type that its products' operands may be rounded to.
  Tiling tiles;
  std::vector<std::string> reads;  ///< Each is a name and a type: "x: f32[8, 1024]".
  std::vector<std::string> writes;
  std::vector<std::string> guards;  ///< What each one checks, in words.
  std::vector<RefusedFusion> refusals;
  /// Two for each multiply-add of a product, and one for each other float op on one element.
  double operations = 0;
  /// The least memory traffic that it needs: each element that it reads or writes, counted once.
  std::int64_t bytes = 0;
  std::optional<Tuning> tuning{};  ///< Set if timing chose its schedule; see Options::tune.
};

struct PlanInfo {
  std::string target;
  int threads = 1;
  SizeValues sizes;
  std::vector<std::string> assumed;  ///< The named sizes that were not given: see kAssumedSize.
  std::vector<KernelInfo> kernels;   ///< In the order in which they run.
  std::int64_t scratch_bytes = 0;
};

/// What `describe` and `dump` take for a named size that `Options::sizes` leaves out. It changes
/// tiles and figures, never what is fused.
inline constexpr std::int64_t kAssumedSize = 128;

/// A copy of `graph` that holds these values for its weights; other names are ignored. Given that,
/// `describe` and `dump` show the kernels that read the quantised ones.
Graph with_weights(const Graph& graph, const TensorMap& weights);

/// The plan for `target`, with row-major tensors. It needs no device and no weights, and compiles
/// nothing. Unless `Options::threads` is set, a processor other than the host's gets one thread.
/// `Options::tune` is an error here, since only an executable has a device to time.
PlanInfo describe(const Graph& graph, const Target& target, const Options& options = {});
/// The plan that a call with these inputs runs. On the reference device it has no kernels.
PlanInfo describe(const Executable& executable, const TensorMap& inputs);
PlanInfo describe(const Executable& executable, const TensorMap& inputs, const SizeValues& sizes);
std::string to_text(const PlanInfo& plan);
std::string to_json(const PlanInfo& plan);

/// Called as a long task advances: `done` runs from 0 to 1 within each `stage`.
using Progress = std::function<void(std::string_view stage, double done)>;

struct ProfileOptions {
  /// It calls the graph until both are reached.
  double min_seconds = 0.5;
  int min_calls = 5;
  bool kernels = true;  ///< Also time each kernel, in calls of their own.
  bool ceiling = true;  ///< With `kernels`, also measure what the device can do at best.
  Progress progress{};
  SizeValues sizes{};  ///< Given with each call.
};

struct KernelTime {
  double seconds = 0;  ///< The median; from device timestamps on Vulkan.
  double gflops = 0;
  double gigabytes_per_second = 0;
  /// The ceilings: the device's rate on a large product of this kernel's operand type, and on a
  /// copy of as many bytes as this kernel moves. 0 when not measured.
  double ceiling_gflops = 0;
  double ceiling_gigabytes_per_second = 0;
  double share = 0;  ///< The fraction that it reaches of the nearer ceiling.
};

struct Profile {
  std::string device;
  PlanInfo plan;
  std::int64_t calls = 0;
  double seconds = 0;  ///< The median call, with inputs and outputs already on the device.
  double best_seconds = 0;
  double device_seconds = 0;  ///< The median, from device timestamps. Only on Vulkan.
  /// These two cover the kernels that had still to be built for these inputs. A caller may add
  /// what `compile` itself took.
  double compile_seconds = 0;
  std::int64_t kernels_compiled = 0;  ///< Kernels found in a cache are not counted.
  std::vector<KernelTime> kernels;    ///< One for each of the plan's, when asked for.
};

/// Inputs that the graph updates are left as they are: it runs on copies of them.
Profile profile(const Executable& executable, const TensorMap& inputs,
                const ProfileOptions& options = {});
std::string to_text(const Profile& profile);
std::string to_json(const Profile& profile);

struct DumpOptions {
  const Profile* profile = nullptr;  ///< A profile of the same plan, to show in the page.
  Progress progress{};
  SizeValues sizes{};  ///< For the dump of an executable: those given with the call.
};

/// Writes into `folder` the graph after each pass, the plan, each kernel's code, and index.html.
/// The same arguments give the same bytes. If they are invalid, it writes nothing.
void dump(const Graph& graph, const Target& target, const std::string& folder,
          const Options& options = {}, const DumpOptions& dump_options = {});
/// The same for the plan that a call with these inputs runs.
void dump(const Executable& executable, const TensorMap& inputs, const std::string& folder,
          const DumpOptions& dump_options = {});

}  // namespace andon
