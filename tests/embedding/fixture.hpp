// An application with a Vulkan device of its own, under the validation layer.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "examples/vulkan/application.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {

class WithApplication : public OnPath {
 protected:
  void SetUp() override {
    OnPath::SetUp();
    complaints_before_ = example::Application::complaints;
  }

  void TearDown() override {
    // The layer reports whatever Andon has left on the device, or has destroyed of the
    // application's.
    if (device) device->close();
    app.reset();
    EXPECT_EQ(example::Application::complaints, complaints_before_) << "see the log above";
  }

  void create(example::Settings settings = {}) {
    settings.validate = true;
    app.emplace(settings);
  }

  void adopt() { device.emplace(app->gpu, app->device, app->device_info, app->queue); }

  void start(const example::Settings& settings = {}) {
    create(settings);
    adopt();
  }

  Options options() const { return {.device = device->name()}; }

  /// A buffer that the host can read and write, and the tensor that views all of it.
  struct Mapped {
    example::Buffer buffer;
    Tensor tensor;
    std::span<float> values;
    std::vector<float> read() const { return {values.begin(), values.end()}; }
  };
  Mapped mapped(const std::vector<float>& values) {
    const example::Buffer buffer = app->make_buffer(values.size() * sizeof(float), true);
    const std::span view(static_cast<float*>(buffer.mapped), values.size());
    std::ranges::copy(values, view.begin());
    return {buffer, device->wrap(buffer.description, f32, {std::ssize(values)}), view};
  }

  void signal(TimelineValue reached) const {
    const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr,
                                     reached.semaphore, reached.value};
    example::check(vkSignalSemaphore(app->device, &info));
  }

  /// y = log(x) + 1, for a vector of any length.
  static Graph logarithm() {
    Graph graph;
    graph.output("y", log(graph.input("x", f32, {"n"})) + 1);
    return graph;
  }

  /// y = x + 1, for a vector of any length.
  static Graph increment() {
    Graph graph;
    graph.output("y", graph.input("x", f32, {"n"}) + 1);
    return graph;
  }

  std::optional<example::Application> app;
  std::optional<VulkanDevice> device;

 private:
  int complaints_before_ = 0;
};

}  // namespace andon::test
