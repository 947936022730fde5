// Times VulkanDevice::submit, with a semaphore to wait on and one to signal, beside a bare
// vkQueueSubmit with the same. The last result of each run is checked.
#include <algorithm>
#include <andon/andon.hpp>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "examples/vulkan/application.hpp"

namespace {

constexpr int kWarmUp = 100;
constexpr int kCalls = 2000;
constexpr std::int64_t kWidth = 64;

/// Prints the times of `submit`, which is given each call's number. `prepare` is not timed.
template <typename Prepare, typename Submit>
void measure(const std::string& what, const Prepare& prepare, const Submit& submit) {
  std::vector<double> times;
  for (int call = 0; call < kWarmUp + kCalls; ++call) {
    prepare(call);
    const auto start = std::chrono::steady_clock::now();
    submit(call);
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    if (call >= kWarmUp) times.push_back(time.count());
  }
  std::ranges::sort(times);
  std::printf("%-36s median %6.2f us, 99th percentile %6.2f us\n", what.c_str(), times[kCalls / 2],
              times[kCalls * 99 / 100]);
}

void time_driver(example::Application& app) {
  VkSemaphore timeline = app.make_timeline();
  VkCommandBuffer empty = app.record([](VkCommandBuffer) {});
  measure(
      "vkQueueSubmit alone", [&](std::uint64_t call) { app.wait({timeline, call}); },
      [&](std::uint64_t call) { app.submit(empty, {timeline, call}, {timeline, call + 1}); });
}

void time_andon(example::Application& app, const andon::VulkanDevice& device, int layers,
                int in_flight) {
  andon::Graph graph;
  andon::Value x = graph.input("x", andon::f32, {1, kWidth});
  const andon::Value w =
      graph.weight("w", andon::Tensor::full(andon::f32, {kWidth, kWidth}, 1.0 / kWidth));
  for (int layer = 0; layer < layers; ++layer) x = matmul(x, w) + 1;
  graph.output("y", x);
  const andon::Executable model = andon::compile(graph, {.device = device.name()});
  const example::Buffer result = app.make_buffer(sizeof(float) * kWidth);
  const std::array inputs{andon::Tensor::full(andon::f32, {1, kWidth}, 1).to(device.name())};
  const std::array outputs{device.wrap(result.description, andon::f32, {1, kWidth})};

  VkSemaphore timeline = app.make_timeline();
  std::vector<andon::Submission> calls(in_flight);
  measure(
      "submit, " + std::to_string(layers) + " products, " + std::to_string(in_flight) +
          " in flight",
      [&](int call) { calls[call % in_flight].wait(); },
      [&](std::uint64_t call) {
        calls[call % in_flight] = device.submit(
            model, inputs, outputs, {.wait = {{timeline, call}}, .signal = {{timeline, call + 1}}});
      });
  for (andon::Submission& call : calls) call.wait();
  for (const float value : outputs[0].to_floats()) {
    if (!(std::abs(value - (1.0 + layers)) < 1e-4)) throw std::runtime_error("a result is wrong");
  }
}

}  // namespace

int main() try {
  example::Application app;
  std::printf("%s\n", app.gpu_name.c_str());
  const andon::VulkanDevice device(app.gpu, app.device, app.device_info, app.queue);
  time_driver(app);
  for (const int layers : {1, 24}) {
    for (const int in_flight : {1, 3}) time_andon(app, device, layers, in_flight);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
