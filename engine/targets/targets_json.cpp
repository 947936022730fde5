// The saved device description. Users keep these files, so a field never changes its meaning, and a
// new one is optional on reading. Anything else takes a new version, with a reader for the old.
#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>

#include "engine/targets/targets.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kFormat = "andon-devices";
constexpr std::int64_t kVersion = 1;
constexpr int kMaxDepth = 16;
constexpr std::array<std::string_view, 3> kBackends{"cpu", "vulkan", "reference"};

/// What a number may be: wide enough for any device, and narrow enough for the planner's sums.
struct Range {
  std::int64_t low = 0;
  std::int64_t high = INT64_MAX;
  bool power_of_two = false;
};
constexpr Range kCacheBytes{1 << 10, std::int64_t{1} << 40};
constexpr Range kMatrixSize{1, 1024};
constexpr Range kPositive{1};
/// Marks a field that older descriptions lack. Where it is absent it keeps its default.
struct MayBeAbsent {};

// Each list of fields serves the writer and the reader.
void fields(auto& field, CpuTarget& cpu) {
  field("arch", cpu.arch);
  field("model", cpu.model);
  field("features", cpu.features);
  field("vector_bytes", cpu.vector_bytes, Range{16, 64, true});
  field("vector_registers", cpu.vector_registers, Range{16, 32});
  field("fma", cpu.fma);
  field("bf16_dot", cpu.bf16_dot);
  field("l1_bytes", cpu.l1_bytes, kCacheBytes);
  field("l2_bytes", cpu.l2_bytes, kCacheBytes);
  field("l3_bytes", cpu.l3_bytes, Range{0, kCacheBytes.high});
  field("integer_dot", cpu.integer_dot, MayBeAbsent{});
  field("amx", cpu.amx, MayBeAbsent{});
}

void fields(auto& field, MatrixShape& shape) {
  field("m", shape.m, kMatrixSize);
  field("n", shape.n, kMatrixSize);
  field("k", shape.k, kMatrixSize);
  field("operand", shape.operand);
}

void fields(auto& field, SubgroupSize& subgroup) {
  field("size", subgroup.size, Range{1, 128, true});
  field("registers", subgroup.registers, Range{1, 1 << 16});
  field("max_workgroup_threads", subgroup.max_workgroup_threads, Range{32, 1 << 16});
}

void fields(auto& field, ComputeUnit& unit) {
  constexpr Range kFigure{1, 1 << 24};
  field("cache_line_bytes", unit.cache_line_bytes, Range{32, 1024, true});
  field("registers", unit.registers, kFigure);
  field("default_threads", unit.default_threads, Range{32, 1024, true});
  field("row_threads", unit.row_threads, kFigure);
  field("skinny_matmul_threads", unit.skinny_matmul_threads, kFigure);
  field("attention_threads", unit.attention_threads, kFigure);
  field("matrix_multiply_adds", unit.matrix_multiply_adds, kFigure);
  field("plain_multiply_adds", unit.plain_multiply_adds, kFigure);
  field("shared_bytes", unit.shared_bytes, kFigure);
  field("cache_bytes", unit.cache_bytes, kFigure);
  field("stored_results", unit.stored_results, kFigure);
  field("load_latency", unit.load_latency, kFigure);
  field("workgroup_latency", unit.workgroup_latency, kFigure);
  field("dispatch_latency", unit.dispatch_latency, kFigure);
  constexpr Range kStep{0, 1024};
  field("fragment_step_0", unit.fragment_steps[0], MayBeAbsent{}, kStep);
  field("fragment_step_1", unit.fragment_steps[1], MayBeAbsent{}, kStep);
  field("fragment_step_2", unit.fragment_steps[2], MayBeAbsent{}, kStep);
}

void fields(auto& field, GpuTarget& gpu) {
  field("vulkan_minor", gpu.vulkan_minor, Range{2, 99});
  field("subgroup_size", gpu.subgroup_size, Range{1, 128, true});
  field("pins_subgroup_size", gpu.pins_subgroup_size);
  field("compute_units", gpu.compute_units, Range{1, 1 << 16});
  field("max_workgroup_threads", gpu.max_workgroup_threads, Range{32, 1 << 16});
  field("shared_bytes", gpu.shared_bytes, Range{1 << 10, std::int64_t{1} << 32});
  field("max_workgroups_x", gpu.max_workgroups[0], kPositive);
  field("max_workgroups_y", gpu.max_workgroups[1], kPositive);
  field("max_workgroups_z", gpu.max_workgroups[2], kPositive);
  field("max_binding_bytes", gpu.max_binding_bytes, kPositive);
  field("max_allocation_bytes", gpu.max_allocation_bytes, kPositive);
  field("max_loop_iterations", gpu.max_loop_iterations, Range{});
  field("preserves_inf_nan", gpu.preserves_inf_nan);
  field("rounds_f16_to_even", gpu.rounds_f16_to_even);
  field("matrix_shapes", gpu.matrix_shapes);
  field("matrix2", gpu.matrix2);
  field("integer_dot", gpu.integer_dot, MayBeAbsent{});
  field("subgroup_sizes", gpu.subgroup_sizes, MayBeAbsent{});
  field("emulates_matrices", gpu.emulates_matrices, MayBeAbsent{});
  field("shares_host_memory", gpu.shares_host_memory, MayBeAbsent{});
  field("software", gpu.software, MayBeAbsent{});
  field("storage_8bit", gpu.storage_8bit, MayBeAbsent{});
  field("storage_16bit", gpu.storage_16bit, MayBeAbsent{});
  field("max_submission_clocks", gpu.max_submission_clocks, MayBeAbsent{}, Range{});
  field("unit", gpu.unit, MayBeAbsent{});
}

void fields(auto& field, Target& target) {
  field("name", target.name);
  field("backend", target.backend);
  if (target.backend == Backend::cpu) field("cpu", target.cpu);
  if (target.backend == Backend::vulkan) field("gpu", target.gpu);
}

void fields(auto& field, DeviceInfo& device) {
  field("id", device.id);
  field("name", device.name);
  field("driver", device.driver);
  field("hardware_gpu", device.hardware_gpu);
  field("unusable", device.unusable);
  if (device.unusable.empty()) field("target", device.target);
}

template <typename T>
Json write(T value) {
  if constexpr (std::is_same_v<T, DType>) {
    return to_string(value);
  } else if constexpr (std::is_same_v<T, Backend>) {
    return kBackends.at(static_cast<std::size_t>(value));
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (std::ranges::range<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(write(item));
    return list;
  } else {
    Json object;
    auto field = [&](const char* key, const auto& member, auto... /*rules*/) {
      object[key] = write(member);
    };
    fields(field, value);
    return object;
  }
}

/// One value of the file, with its place for errors.
class Reader {
 public:
  Reader(const Json& json, const std::string& file, std::string path)
      : json_(json), file_(file), path_(std::move(path)) {}

  template <typename T, typename... Limits>
  void operator()(const char* key, T& member, Limits... limits) const {
    expect(json_.is_object(), "an object");
    const std::string path = path_.empty() ? key : cat(path_, ".", key);
    if (!json_.contains(key)) fail(ErrorKind::input, file_, ": ", path, " is missing");
    Reader(json_[key], file_, path).read(member, limits...);
  }

  template <typename T, typename... Limits>
  void operator()(const char* key, T& member, MayBeAbsent /*rule*/, Limits... limits) const {
    if (json_.contains(key)) (*this)(key, member, limits...);
  }

 private:
  void expect(bool holds, std::string_view what) const {
    if (holds) return;
    fail(ErrorKind::input, file_, ": ", path_, " must be ", what, ", and is ",
         json_.is_structured() ? cat("an ", json_.type_name()) : json_.dump().substr(0, 80));
  }

  void read(bool& value) const {
    expect(json_.is_boolean(), "true or false");
    value = json_.get<bool>();
  }

  void read(std::string& value) const {
    expect(json_.is_string(), "a string");
    value = json_.get<std::string>();
  }

  template <std::integral T>
  void read(T& value, Range range) const {
    // A number past 2^63 becomes negative here, and so falls outside every range.
    const auto number = json_.is_number_integer() ? json_.get<std::int64_t>() : -1;
    expect(number >= range.low && number <= range.high &&
               (!range.power_of_two || std::has_single_bit(static_cast<std::uint64_t>(number))),
           cat(range.power_of_two ? "a power of two" : "an integer", " from ", range.low,
               range.high == INT64_MAX ? " up" : cat(" to ", range.high)));
    value = static_cast<T>(number);
  }

  void read(DType& value) const {
    expect(json_ == "f16" || json_ == "bf16", "f16 or bf16");
    value = json_ == "f16" ? f16 : bf16;
  }

  void read(Backend& value) const {
    std::string word;
    read(word);
    const auto* found = std::ranges::find(kBackends, word);
    expect(found != kBackends.end(), "cpu, vulkan or reference");
    value = static_cast<Backend>(found - kBackends.begin());
  }

  template <typename T>
  void read(std::vector<T>& items) const {
    expect(json_.is_array(), "an array");
    for (std::size_t i = 0; i < json_.size(); ++i) {
      Reader(json_[i], file_, cat(path_, "[", i, "]")).read(items.emplace_back());
    }
  }

  template <typename T>
  void read(T& object) const {
    fields(*this, object);
    if constexpr (std::is_same_v<T, CpuTarget>) {
      Reader(json_["arch"], file_, path_ + ".arch")
          .expect(object.arch == "x86-64" || object.arch == "aarch64", "x86-64 or aarch64");
    }
    if constexpr (std::is_same_v<T, GpuTarget>) {
      Reader(json_["subgroup_size"], file_, path_ + ".subgroup_size")
          .expect(object.subgroup_size <= object.max_workgroup_threads,
                  "at most max_workgroup_threads");
      // Older descriptions mark a software device only by its limit on loops.
      if (!json_.contains("software")) object.software = object.max_loop_iterations != 0;
    }
    if constexpr (std::is_same_v<T, SubgroupSize>) {
      Reader(json_["size"], file_, path_ + ".size")
          .expect(object.size <= object.max_workgroup_threads, "at most max_workgroup_threads");
    }
  }

  const Json& json_;
  const std::string& file_;
  std::string path_;
};

Json parse(std::string_view text, const std::string& file) {
  // Deep nesting could overflow the stack: the parser copies values as an object grows, and copying
  // a JSON value recurses.
  const auto limit_depth = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) {
      fail(ErrorKind::input, file, ": not a device description: it nests too deeply");
    }
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::parse_error& error) {
    const auto line = 1 + std::ranges::count(text.substr(0, error.byte - 1), '\n');
    fail(ErrorKind::input, file, ": not a device description: the JSON ",
         error.byte > text.size() ? "ends too soon" : cat("is bad on line ", line));
  } catch (const Json::exception&) {
    fail(ErrorKind::input, file, ": not a device description: a number is out of range");
  }
}

}  // namespace

std::string to_json(const std::vector<DeviceInfo>& devices) {
  const Json json{{"format", kFormat}, {"version", kVersion}, {"devices", write(devices)}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::vector<DeviceInfo> engine::devices_from_json(std::string_view text, const std::string& file) {
  const Json json = parse(text, file);
  if (!json.is_object() || !json.contains("format") || json["format"] != std::string(kFormat)) {
    fail(ErrorKind::input, file,
         ": not a device description; save one with 'andon devices --json'");
  }
  const Reader field(json, file, "");
  std::int64_t version = 0;
  field("version", version, kPositive);
  if (version > kVersion) {
    fail(ErrorKind::input, file, ": a newer Andon wrote this description: it is version ", version,
         ", and this one reads up to ", kVersion);
  }
  std::vector<DeviceInfo> devices;
  field("devices", devices);
  if (devices.empty()) fail(ErrorKind::input, file, ": it describes no device");
  return devices;
}

}  // namespace andon
