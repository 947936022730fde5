// The ways in which a graph can run. ANDON_TEST_PATHS=cpu_v3,vulkan keeps the paths and the
// backends that it names. A filter such as --gtest_filter=*/cpu_v3 works too.
#pragma once

#include <gtest/gtest.h>

#include <iosfwd>
#include <string>
#include <vector>

#include "andon/options.hpp"
#include "andon/target.hpp"

/// Runs the TEST_Ps of `Suite`, which is an OnPath, on each of `paths`.
#define ANDON_ON_PATHS(Suite, paths)                    \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Suite); \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn((paths)), testing::PrintToStringParamName())

namespace andon::test {

struct Path {
  /// cpu_v2, cpu_v3, cpu_v4, cpu_host, vulkan_plain, vulkan_coopmat or vulkan_coopmat2.
  std::string name;
  std::string device;
  std::string target;

  bool is_vulkan() const { return device == "vulkan"; }
  bool is_cooperative() const { return target.starts_with("vulkan-coopmat"); }
  /// The operand type that reaches this path's own matrix kernels.
  DType matrix_type() const { return is_cooperative() ? f16 : f32; }
  Options options(GuardMode guard = GuardMode::on) const;
  Target resolve() const { return device_target(device, target); }
};
std::ostream& operator<<(std::ostream& stream, const Path& path);

std::vector<Path> all_paths();
std::vector<Path> cpu_paths();
std::vector<Path> vulkan_paths();
/// For what doesn't depend on the matrix units.
std::vector<Path> plain_vulkan_path();
std::vector<Path> matrix_paths();
/// cpu_host and vulkan_plain, for what doesn't depend on the generated code.
std::vector<Path> one_path_a_backend();

/// The host's processor with AVX-512's vector shape and with AMX, which is emulated where this
/// process can't use the real one.
Target host_with_amx();

/// Skips a path that can't run here. In CI, one that should have run is a failure.
class OnPath : public testing::TestWithParam<Path> {
 protected:
  void SetUp() override;
  static const Path& path() { return GetParam(); }
};

}  // namespace andon::test
