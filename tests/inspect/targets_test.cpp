#include "engine/targets/targets.hpp"

#include <algorithm>

#include "support/file_io.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

// Saved in version 1 of the format, on a machine with an H200. It must stay readable, so never
// regenerate it.
const std::string kVersion1 = "tests/inspect/devices_v1.json";

std::string version_1_text() { return std::string(map_file(kVersion1, 1 << 20).bytes); }

std::string replaced(std::string text, std::string_view old_part, std::string_view new_part) {
  return text.replace(text.find(old_part), old_part.size(), new_part);
}

testing::AssertionResult refused(const std::string& text, const std::string& words) {
  return fails([&] { engine::devices_from_json(text, "saved.json"); }, ErrorKind::input,
               {"saved.json", words});
}

TEST(Targets, EveryNamedTargetReadsBackFromItsDescription) {
  const TemporaryFolder folder;
  for (const char* name :
       {"host", "x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-amx", "aarch64", "vulkan-plain",
        "vulkan-coopmat", "vulkan-coopmat2", "vulkan-intel-xe", "vulkan-amd-rdna3"}) {
    const Target target = find_target(name);
    write_file(folder.path() + "/saved", to_json({{.id = "any", .target = target}}));
    EXPECT_TRUE(find_target(folder.path() + "/saved") == target) << name;
  }
}

TEST(Targets, EveryDeviceHereReadsBackFromItsDescription) {
  const std::vector<DeviceInfo> here = devices();
  const std::vector<DeviceInfo> read = engine::devices_from_json(to_json(here), "saved.json");
  ASSERT_EQ(read.size(), here.size());
  for (std::size_t i = 0; i < here.size(); ++i) {
    EXPECT_EQ(read[i].id, here[i].id);
    EXPECT_TRUE(!here[i].unusable.empty() || read[i].target == here[i].target) << here[i].id;
  }
}

TEST(Targets, AMisspeltNameGetsASuggestion) {
  EXPECT_TRUE(fails([] { find_target("vulkan-plan"); }, ErrorKind::input,
                    {"unknown target 'vulkan-plan'", "did you mean 'vulkan-plain'"}));
}

TEST(Targets, AVersion1FileGivesItsHardwareGpuUnlessAnotherDeviceIsNamed) {
  const GpuTarget gpu = find_target(kVersion1).gpu;
  EXPECT_EQ(gpu.subgroup_size, 32);
  EXPECT_EQ(gpu.shared_bytes, 48 << 10);
  EXPECT_EQ(gpu.max_workgroups[1], 65535);
  EXPECT_EQ(std::ranges::count(gpu.matrix_shapes, MatrixShape{16, 16, 16, bf16}), 1);
  EXPECT_TRUE(gpu.matrix2);
  EXPECT_TRUE(find_target(kVersion1 + "#vulkan:0").gpu == gpu);
  EXPECT_EQ(find_target(kVersion1 + "#cpu").cpu.arch, "x86-64");
  EXPECT_TRUE(fails([] { find_target(kVersion1 + "#vulkan:7"); }, ErrorKind::input,
                    {"no device 'vulkan:7'", "cpu, vulkan:0"}));
}

TEST(Targets, AnOlderDescriptionOfASoftwareDeviceStillGivesOne) {
  Target target = find_target("vulkan-plain");
  target.gpu.max_loop_iterations = 65535;
  const std::string older = replaced(to_json({{.target = target}}), "\"software\": false,", "");
  EXPECT_TRUE(engine::devices_from_json(older, "saved.json").at(0).target.gpu.software);
  EXPECT_FALSE(find_target(kVersion1).gpu.software);
}

TEST(Targets, ADiscreteGpuIsPreferredToAnIntegratedOneAndThatToTheCpu) {
  const TemporaryFolder folder;
  const auto chosen = [&](const std::vector<DeviceInfo>& devices) {
    write_file(folder.path() + "/saved", to_json(devices));
    return find_target(folder.path() + "/saved").name;
  };
  const DeviceInfo cpu{.id = "cpu", .target = find_target("x86-64-v2")};
  DeviceInfo integrated{.hardware_gpu = true, .target = find_target("vulkan-intel-xe")};
  const DeviceInfo discrete{.hardware_gpu = true, .target = find_target("vulkan-amd-rdna3")};
  EXPECT_EQ(chosen({cpu, integrated, discrete}), "vulkan-amd-rdna3");
  EXPECT_EQ(chosen({cpu, integrated}), "vulkan-intel-xe");
  integrated.target.gpu.storage_8bit = false;
  EXPECT_EQ(chosen({cpu, integrated}), "x86-64-v2");
}

TEST(Targets, AnImpossibleSubgroupSizeOrRateIsRefused) {
  const std::string good = to_json({{.target = find_target("vulkan-intel-xe")}});
  EXPECT_TRUE(refused(replaced(good, "\"size\": 16", "\"size\": 12"), "subgroup_sizes[1].size"));
  EXPECT_TRUE(
      refused(replaced(good, "\"cache_bytes\": 32", "\"cache_bytes\": 0"), "unit.cache_bytes"));
}

TEST(Targets, AnUnusableDeviceIsPassedOverAndSaysWhy) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/saved";
  write_file(path, to_json({{.id = "vulkan:0", .hardware_gpu = true, .unusable = "too old"},
                            {.id = "cpu", .target = find_target("aarch64")}}));
  EXPECT_EQ(find_target(path).name, "aarch64");
  EXPECT_TRUE(fails([&] { find_target(path + "#vulkan"); }, ErrorKind::input, {"too old"}));
}

TEST(Targets, ADamagedDescriptionIsAnErrorThatNamesTheField) {
  const std::string good = version_1_text();
  const std::string subgroup = "\"subgroup_size\": 32";
  for (const char* value : {"0", "-32", "24", "32.5", "\"32\"", "null", "18446744073709551615"}) {
    EXPECT_TRUE(refused(replaced(good, subgroup, std::string("\"subgroup_size\": ") + value),
                        "devices[1].target.gpu.subgroup_size must be a power of two"));
  }
  EXPECT_TRUE(refused(replaced(good, subgroup + ",", ""), "subgroup_size is missing"));
  EXPECT_TRUE(refused(replaced(good, "\"x86-64\"", "\"z80\""), "arch must be x86-64 or aarch64"));
  EXPECT_TRUE(refused(replaced(good, "\"f16\"", "\"f8\""), "matrix_shapes[0].operand"));
  EXPECT_TRUE(refused(replaced(good, "\"version\": 1", "\"version\": 2"), "a newer Andon"));
  EXPECT_TRUE(refused(good.substr(0, good.size() / 2), "ends too soon"));
  EXPECT_TRUE(refused("", "ends too soon"));
  EXPECT_TRUE(refused("{\"kernels\": []}", "not a device description"));
  EXPECT_TRUE(refused("[1e999]", "out of range"));
  EXPECT_TRUE(refused(std::string(100'000, '['), "nests too deeply"));
}

TEST(Targets, AByteOrderMarkAndUnknownFieldsAreIgnored) {
  const std::string edited =
      "\xEF\xBB\xBF" + replaced(version_1_text(), "\"fma\"", "\"new\": [1], \"fma\"");
  EXPECT_EQ(to_json(engine::devices_from_json(edited, "saved.json")),
            to_json(engine::devices_from_json(version_1_text(), "saved.json")));
}

TEST(Targets, AnyChangedByteGivesADescriptionOrAnInputError) {
  const std::string good = version_1_text();
  Random random(1);
  int errors = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string text = good;
    text[random.bits() % text.size()] = static_cast<char>(random.bits());
    try {
      engine::devices_from_json(text, "saved.json");
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::input) << error.what();
      ++errors;
    }
  }
  EXPECT_GT(errors, 0);
}

}  // namespace
}  // namespace andon::test
