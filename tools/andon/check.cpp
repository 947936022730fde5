#include "check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "andon/inspect.hpp"
#include "andon/quantize.hpp"
#include "job.hpp"
#include "status_line.hpp"

namespace andon::command {
namespace {

/// A graph whose answer is the reference interpreter's, on the same seeded tensors each time.
struct Case {
  const char* name;
  const char* ports;
  const char* result;
  double tolerance;  ///< As a share of the largest expected magnitude, or of 1.
  bool on_each_path = false;
  const char* format = nullptr;  ///< Of its weight `w`.
  Precision precision = Precision::exact;
};

constexpr double kF32 = 1e-4;
constexpr double kF16 = 5e-3;
constexpr double kBf16 = 3e-2;

// The sizes leave edges that no tile divides.
constexpr std::array kCases{
    Case{"map", "input x: f32[67, 129]", "gelu(x)", kF32},
    Case{"transpose", "input x: f16[131, 67]", "neg(transpose(x))", 0},
    Case{"bytes", "input x: f32[67, 129]", "gt(x, 0)", 0},
    Case{"softmax", "input x: f32[33, 1000]", "log_softmax(x, axis=-1)", kF32},
    Case{"long sum", "input x: f32[2, 100003]", "sum(x, axis=-1)", kF32},
    Case{"column max", "input x: f32[515, 132]", "max(x, axis=0)", 0},
    Case{"scan", "input x: f32[3, 5003]", "cumsum(x, axis=-1)", kF32},
    Case{"sort", "input x: f32[2, 5003]", "argsort(x)", 0},
    Case{"scatter", "input x: f32[3, 301]\ninput v: f32[3, 301]",
         "scatter_add(x, argsort(v), v, axis=1)", kF32},
    Case{"f32 product", "input a: f32[131, 77]\ninput b: f32[77, 139]", "matmul(a, b)", kF32},
    Case{"skinny product", "input a: f32[3, 1030]\ninput b: f32[1030, 139]", "matmul(a, b)", kF32},
    Case{"matvec", "input a: f16[1, 512]\nweight w: f16[139, 512]", "matmul(a, transpose(w))",
         kF16},
    Case{"q4_0 matvec", "input a: f32[1, 512]\nweight w: f32[139, 512]", "matmul(a, transpose(w))",
         kF32, false, "q4_0"},
    Case{"q8_0 matvec, i8", "input a: f32[1, 512]\nweight w: f32[139, 512]",
         "matmul(a, transpose(w))", 2e-2, false, "q8_0", Precision::i8},
    Case{"one query", "input q: f16[4, 1, 64]\ninput k: f16[2, 301, 64]\ninput v: f16[2, 301, 64]",
         "attention(q, k, v)", kF16},
    Case{"f16 product", "input a: f16[131, 80]\ninput b: f16[80, 139]", "matmul(a, b)", kF16, true},
    Case{"bf16 product", "input a: bf16[131, 80]\ninput b: bf16[80, 139]", "matmul(a, b)", kBf16,
         true},
    Case{"q4_0 product", "input a: f16[67, 128]\nweight w: f16[139, 128]",
         "matmul(a, transpose(w))", kF16, true, "q4_0"},
    Case{"convolution", "input x: f16[1, 16, 13, 15]\nweight w: f16[24, 16, 3, 3]",
         "conv(x, w, padding=1)", kF16, true},
    Case{"attention", "input q: f16[2, 75, 64]\ninput k: f16[2, 75, 64]\ninput v: f16[2, 75, 64]",
         "attention(q, k, v, causal=true)", kF16, true},
};

Job job_of(const std::string& ports, const std::string& result, const char* format = nullptr) {
  Job job{.graph = Graph::parse(ports + "\ny = " + result + "\noutput y\n")};
  invent_tensors(job);
  if (format != nullptr) job.weights["w"] = quantize(job.weights["w"], format);
  return job;
}

/// Empty when they match.
std::string difference(const Tensor& got, const Tensor& expected, double tolerance) {
  const std::vector<float> have = got.to("cpu").to_floats();
  const std::vector<float> want = expected.to_floats();
  float scale = 1;
  for (const float value : want) scale = std::max(scale, std::abs(value));
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (std::abs(have[i] - want[i]) <= tolerance * scale) continue;
    std::ostringstream text;
    text << "element " << i << " is " << have[i] << " and should be " << want[i];
    return text.str();
  }
  return {};
}

class DeviceCheck {
 public:
  explicit DeviceCheck(const DeviceInfo& device) : device_(device) {}

  bool run(std::string& report) {
    const std::vector<std::string> paths = usable_paths();
    for (const std::string& path : paths) {
      text_ << "  " << (path.empty() ? "host" : path) << '\n';
      for (const Case& each : kCases) {
        if (each.on_each_path || path == paths.front()) answer(each, path);
      }
      if (path == paths.front()) guard(path);
    }
    if (passed_) speeds();
    report += text_.str();
    return passed_;
  }

 private:
  /// Each that the device lists must also pass its self-test.
  std::vector<std::string> usable_paths() {
    if (device_.target.backend != Backend::vulkan) return {""};
    const GpuTarget& gpu = device_.target.gpu;
    std::vector<std::string> paths{"vulkan-plain"};
    const auto add = [&](const char* path) {
      attempt(std::string("self-test of ") + path, [&] {
        device_target(device_.id, path);
        paths.emplace_back(path);
        return "ok";
      });
    };
    if (!gpu.matrix_shapes.empty() && !gpu.emulates_matrices) add("vulkan-coopmat");
    if (gpu.matrix2) add("vulkan-coopmat2");
    return paths;
  }

  /// Prints what `action` gives, or the error that it throws.
  template <typename Action>
  void attempt(const std::string& name, const Action& action) {
    const StatusLine status("checking " + device_.id + ": " + name);
    text_ << "    " << std::left << std::setw(18) << name << ' ';
    try {
      text_ << action() << '\n';
    } catch (const Error& error) {
      text_ << "FAILED: " << error.what() << '\n';
      passed_ = false;
    }
  }

  void answer(const Case& each, const std::string& path) {
    attempt(each.name, [&] {
      const Job job = job_of(each.ports, each.result, each.format);
      const Executable tested =
          compile(job.graph, {.device = device_.id, .target = path, .precision = each.precision},
                  job.weights);
      const Tensor expected =
          compile(job.graph, {.device = "reference"}, job.weights)(job.inputs)["y"];
      std::string kernels;
      for (const KernelInfo& kernel : describe(tested, job.inputs).kernels) {
        kernels += (kernels.empty() ? "" : "; ") + kernel.skeleton + ": " + kernel.method;
      }
      const std::string wrong = difference(tested(job.inputs)["y"], expected, each.tolerance);
      if (!wrong.empty()) throw Error(ErrorKind::device, wrong + " (" + kernels + ")");
      return "ok (" + kernels + ")";
    });
  }

  void guard(const std::string& path) {
    attempt("guard", [&] {
      const Job job = job_of("input x: f32[67, 129]", "sqrt(x)");
      try {
        compile(job.graph, {.device = device_.id, .target = path})(job.inputs);
      } catch (const GuardError&) {
        return "ok";
      }
      throw Error(ErrorKind::device, "the square roots of negative numbers tripped no guard");
    });
  }

  /// Times the graph, and gives `amount` for each second, in billions.
  void speed(const char* name, const std::string& ports, const char* result, double amount,
             const char* unit) {
    attempt(name, [&] {
      const Job job = job_of(ports, result);
      const Profile timed = profile(compile(job.graph, {.device = device_.id}), job.inputs,
                                    {.min_seconds = 0.1, .min_calls = 2, .kernels = false});
      std::ostringstream text;
      text << std::fixed << std::setprecision(1);
      if (amount > 0) {
        text << amount / timed.seconds * 1e-9;
      } else {
        text << timed.seconds * 1e6;
      }
      return text.str() + ' ' + unit;
    });
  }

  void speeds() {
    const int side = device_.hardware_gpu ? 2048 : 256;
    const std::string shape = "[" + std::to_string(side) + ", " + std::to_string(side) + "]";
    const double elements = 1.0 * side * side;
    text_ << "  speed, on matrices of " << shape << '\n';
    speed("f32 product", "input x: f32" + shape, "matmul(x, x)", 2 * elements * side, "GFLOP/s");
    speed("f16 product", "input x: f16" + shape, "matmul(x, x)", 2 * elements * side, "GFLOP/s");
    speed("softmax", "input x: f32" + shape, "softmax(x, axis=-1)", 8 * elements, "GB/s");
    speed("smallest call", "input x: f32[1]", "neg(x)", 0, "us");
  }

  const DeviceInfo& device_;
  std::ostringstream text_;
  bool passed_ = true;
};

}  // namespace

bool check_device(const DeviceInfo& device, std::string& report) {
  return DeviceCheck(device).run(report);
}

}  // namespace andon::command
