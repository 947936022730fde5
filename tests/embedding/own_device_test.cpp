// Creating a device for Andon, handing it over, and viewing its buffers.
#include "andon/target.hpp"
#include "tests/embedding/fixture.hpp"

namespace andon::test {
namespace {

class OwnDevice : public WithApplication {
 protected:
  /// A product, a softmax, bytes and bools, which between them use every needed feature.
  void expect_kernels_to_work() const {
    Graph graph;
    const Value a = graph.input("a", f16, {40, 32});
    const Value bytes = graph.input("bytes", u8, {40});
    graph.output("y", softmax(matmul(a, transpose(a))));
    graph.output("z", sum(where(bytes > 9, cast(bytes, i64), 0)));
    const TensorMap inputs{{"a", random_tensor(f16, {40, 32}, 1)},
                           {"bytes", random_tensor(u8, {40}, 2, 0, 20)}};
    const TensorMap expected = reference_outputs(graph, inputs);
    for (const auto& [name, result] : compile(graph, options())(inputs)) {
      EXPECT_TRUE(matches(result, expected.at(name), usual_tolerance(f16))) << name;
    }
  }

  VkPhysicalDeviceFeatures core{.shaderInt64 = VK_TRUE};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, &v11};
  VkPhysicalDeviceVulkan13Features v13{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES, &v12};
};
ANDON_ON_PATHS(OwnDevice, plain_vulkan_path());

// The other tests, and the example, rely on the layer to find a missing barrier.
TEST_P(OwnDevice, TheValidationLayerChecksSynchronisation) {
  create();
  VkBuffer buffer =
      app->make_buffer(64, false, VK_BUFFER_USAGE_TRANSFER_DST_BIT).description.handle;
  const int before = example::Application::complaints;
  testing::internal::CaptureStderr();
  app->record([&](VkCommandBuffer commands) {
    for (const std::uint32_t value : {1U, 2U}) vkCmdFillBuffer(commands, buffer, 0, 64, value);
  });
  EXPECT_NE(testing::internal::GetCapturedStderr().find("WRITE_AFTER_WRITE"), std::string::npos);
  example::Application::complaints = before;
}

TEST_P(OwnDevice, HasTheSameTargetAsAndonsOwn) {
  start();
  EXPECT_EQ(device_target(device->name()), device_target("vulkan:0"));
  expect_kernels_to_work();
}

TEST_P(OwnDevice, RequirementsJoinTheApplicationsStructures) {
  const VkPhysicalDeviceFeatures constant{.robustBufferAccess = VK_TRUE};
  start({.enable = [&](VkDeviceCreateInfo& info, VulkanRequirements& requirements) {
    info.pNext = &v13;
    info.pEnabledFeatures = &constant;
    requirements.add_to(info);
    const std::uint32_t extensions = info.enabledExtensionCount;
    requirements.add_to(info);
    EXPECT_EQ(info.enabledExtensionCount, extensions);
    EXPECT_EQ(extensions, requirements.optional_extensions().size());
    auto* link = static_cast<const VkPhysicalDeviceFeatures2*>(info.pNext);
    while (link->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) {
      link = static_cast<const VkPhysicalDeviceFeatures2*>(link->pNext);
    }
    EXPECT_TRUE(link->features.robustBufferAccess && link->features.shaderInt64);
  }});
  EXPECT_TRUE(v11.storageBuffer16BitAccess && v12.timelineSemaphore && v13.maintenance4);
  expect_kernels_to_work();
}

TEST_P(OwnDevice, TheNeededFeaturesAndNarrowStorageAreEnough) {
  start({.enable = [&](VkDeviceCreateInfo& info, VulkanRequirements& requirements) {
    const std::vector<std::string> needed{"shaderInt64", "bufferDeviceAddress", "timelineSemaphore",
                                          "maintenance4"};
    EXPECT_EQ(requirements.needed_features(), needed);
    v11.storageBuffer16BitAccess = v12.bufferDeviceAddress = v12.storageBuffer8BitAccess = VK_TRUE;
    v12.timelineSemaphore = v13.maintenance4 = VK_TRUE;
    info.pNext = &v13;
    info.pEnabledFeatures = &core;
  }});
  const GpuTarget gpu = device_target(device->name()).gpu;
  EXPECT_TRUE(gpu.matrix_shapes.empty());
  EXPECT_FALSE(gpu.pins_subgroup_size || gpu.integer_dot || gpu.rounds_f16_to_even);
  expect_kernels_to_work();
}

TEST_P(OwnDevice, OnlyAGraphWithBytesNeedsTheirStorage) {
  start({.enable = [&](VkDeviceCreateInfo& info, VulkanRequirements& /*unused*/) {
    v12.bufferDeviceAddress = v12.timelineSemaphore = v13.maintenance4 = VK_TRUE;
    info.pNext = &v13;
    info.pEnabledFeatures = &core;
  }});
  Graph graph;
  const Value x = graph.input("x", f32, {41, 33});
  graph.output("y", softmax(matmul(x, transpose(x))));
  const TensorMap inputs{{"x", random_tensor(f32, {41, 33}, 1)}};
  EXPECT_TRUE(matches(compile(graph, options())(inputs)["y"],
                      reference_outputs(graph, inputs).at("y"), usual_tolerance(f32)));
  graph.output("positive", x > 0);
  EXPECT_TRUE(fails([&] { compile(graph, options())(inputs); }, ErrorKind::device,
                    {"storageBuffer8BitAccess"}));
}

TEST_P(OwnDevice, AnInstanceOfVulkan12IsEnough) {
  start({.api_version = VK_API_VERSION_1_2});
  EXPECT_EQ(device_target(device->name()).gpu.vulkan_minor, 2);
  expect_kernels_to_work();
}

TEST_P(OwnDevice, WhatIsMissingIsNamed) {
  create({.enable = [](VkDeviceCreateInfo& /*info*/, VulkanRequirements& /*unused*/) {}});
  EXPECT_TRUE(fails([&] { adopt(); }, ErrorKind::device, {"lacks shaderInt64"}));
  create();
  VulkanGpu old = app->gpu;
  old.api_version = VK_API_VERSION_1_1;
  EXPECT_TRUE(
      fails([&] { const VulkanRequirements none(old); }, ErrorKind::device, {"1.1", "1.2"}));
  EXPECT_TRUE(
      fails([] { const VulkanRequirements none(VulkanGpu{}); }, ErrorKind::input, {"null"}));
  app->queue.family = 99;
  EXPECT_TRUE(fails([&] { adopt(); }, ErrorKind::input, {"no queue of family 99"}));
}

TEST_P(OwnDevice, ClosesOnlyOnceNothingUsesItAndCanBeAdoptedAgain) {
  start();
  const std::string name = device->name();
  Tensor held = Tensor::empty(f32, {4}, name);
  EXPECT_TRUE(fails([&] { device->close(); }, ErrorKind::input, {"still hold it"}));
  held = {};
  device->close();
  EXPECT_TRUE(fails([&] { Tensor::empty(f32, {4}, name); }, ErrorKind::device, {name, "closed"}));
  EXPECT_TRUE(fails([&] { mapped({1}); }, ErrorKind::device, {"closed"}));
  adopt();
  EXPECT_NE(device->name(), name);
  expect_kernels_to_work();
}

TEST_P(OwnDevice, TensorsViewBuffersAtAnyOffsetAndStrides) {
  start();
  const Mapped x = mapped({0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
  const Mapped y = mapped(std::vector<float>(10, -1));
  const Executable model = compile(increment(), options());
  const Tensor backwards = device->wrap(x.buffer.description, f32, {3}, {-2}, 9 * sizeof(float));
  model({{"x", backwards}}, {{"y", device->wrap(y.buffer.description, f32, {3}, {}, 4)}});
  model({{"x", x.tensor.view({5}, {}, 1)}}, {{"y", y.tensor.view({5}, {}, 5)}});
  EXPECT_EQ(y.read(), (std::vector<float>{-1, 10, 8, 6, -1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(backwards.to_floats(), (std::vector<float>{9, 7, 5}));
  EXPECT_EQ(backwards.device(), device->name());
}

TEST_P(OwnDevice, TwoWrapsOfOneBufferAreKnownToOverlap) {
  start();
  const example::Buffer buffer = app->make_buffer(
      4097 * sizeof(float), true, example::Application::kUsage | VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  const Tensor x = device->wrap(buffer.description, f32, {4096});
  const Tensor y = device->wrap(buffer.description, f32, {4096}, {}, sizeof(float));
  x.copy_from(Tensor::full(f32, {4096}, 1));
  compile(increment(), options())({{"x", x}}, {{"y", y}});
  EXPECT_EQ(y.to_floats(), std::vector<float>(4096, 2));
}

TEST_P(OwnDevice, ABufferThatCannotServeIsRefused) {
  start();
  const VulkanBuffer buffer = app->make_buffer(64).description;
  const auto refused = [&](const VulkanBuffer& given, const Dims& shape, const Dims& strides,
                           VkDeviceSize offset, const std::string& words) {
    return fails([&] { device->wrap(given, f32, shape, strides, offset); }, ErrorKind::input,
                 {words});
  };
  EXPECT_TRUE(refused(buffer, {17}, {}, 0, "too small: f32[17] needs 68 bytes"));
  EXPECT_TRUE(refused(buffer, {16}, {}, 4, "too small"));
  EXPECT_TRUE(refused(buffer, {1}, {}, ~VkDeviceSize{3}, "too small"));
  EXPECT_TRUE(refused(buffer, {3}, {-1}, 4, "before the buffer's start"));
  EXPECT_TRUE(refused(buffer, {1}, {}, 2, "misaligned"));
  EXPECT_TRUE(refused({}, {1}, {}, 0, "null"));
  EXPECT_TRUE(refused({buffer.handle, 1 << 30, buffer.usage}, {1}, {}, 0, "at most"));
  for (const auto& [bit, words] :
       {std::pair{VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT, "no device address"},
        std::pair{VK_BUFFER_USAGE_TRANSFER_SRC_BIT, "TRANSFER_SRC"}}) {
    const VkBufferUsageFlags usage = buffer.usage & ~static_cast<VkBufferUsageFlags>(bit);
    EXPECT_TRUE(refused(app->make_buffer(64, false, usage).description, {1}, {}, 0, words));
  }

  const Tensor whole = device->wrap(buffer, f32, {16});
  EXPECT_TRUE(refused({buffer.handle, 32, buffer.usage}, {1}, {}, 0, "another size"));
  EXPECT_TRUE(fails([&] { whole.copy_from(Tensor::full(f32, {16}, 1)); }, ErrorKind::input,
                    {"TRANSFER_DST"}));
  Graph counter;
  const Value count = counter.input("count", f32, {16});
  counter.update(count, count + 1);
  EXPECT_TRUE(fails([&] { compile(counter, options())({{"count", whole}}); }, ErrorKind::input,
                    {"TRANSFER_DST"}));
}

}  // namespace
}  // namespace andon::test
