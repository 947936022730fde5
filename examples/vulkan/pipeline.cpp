// A graph between two of an application's own shaders, on its own device and buffers. One timeline
// semaphore orders the three, and the host waits only at the end of a frame.
// With --validate, it runs under Khronos's validation layer, and fails if that complains.
#include <andon/andon.hpp>
#include <andon/vulkan.hpp>
#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>

#include "application.hpp"
#include "fill.spv.h"
#include "reduce.spv.h"

namespace {

constexpr std::uint32_t kRows = 4;
constexpr std::uint32_t kColumns = 64;

struct FillConstants {
  VkDeviceAddress image;
  std::uint32_t frame;
  std::uint32_t dark_row;
};

void run_frames(example::Application& app, const andon::VulkanDevice& device) {
  const example::Buffer image = app.make_buffer(sizeof(float) * kRows * kColumns);
  const example::Buffer weights = app.make_buffer(sizeof(float) * kRows * kColumns);
  const example::Buffer centres = app.make_buffer(sizeof(float) * kRows, /*on_host=*/true);
  VkPipeline fill = app.make_shader(fill_spirv);
  VkPipeline reduce = app.make_shader(reduce_spirv);
  VkSemaphore timeline = app.make_timeline();

  andon::Graph graph;
  graph.output("weights", softmax(graph.input("image", andon::f32, {kRows, kColumns})));
  const andon::Executable model = andon::compile(graph, {.device = device.name()});
  const std::array inputs{device.wrap(image.description, andon::f32, {kRows, kColumns})};
  const std::array outputs{device.wrap(weights.description, andon::f32, {kRows, kColumns})};

  for (std::uint32_t frame = 0; frame < 4; ++frame) {
    const auto step = [&](std::uint64_t n) {
      return andon::TimelineValue{timeline, 3 * frame + n};
    };
    const FillConstants drawing{image.address, frame, /*dark_row=*/frame == 2 ? 1 : kRows};
    app.submit(app.dispatch(fill, drawing, kRows), step(0), step(1));
    andon::Submission call =
        device.submit(model, inputs, outputs, {.wait = {step(1)}, .signal = {step(2)}});
    app.submit(app.dispatch(reduce, std::array{weights.address, centres.address}, kRows), step(2),
               step(3));

    app.wait(step(3));
    std::printf("frame %u:", frame);
    try {
      call.wait();
      for (float centre : std::span(static_cast<const float*>(centres.mapped), kRows)) {
        std::printf(" %.2f", centre);
      }
      std::printf("\n");
    } catch (const andon::GuardError& error) {
      std::printf(" %s\n", error.what());
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const bool validate = argc > 1 && std::string_view(argv[1]) == "--validate";
  {
    example::Application app({.validate = validate});
    std::printf("on %s\n", app.gpu_name.c_str());
    andon::VulkanDevice device(app.gpu, app.device, app.device_info, app.queue);
    run_frames(app, device);
    device.close();
  }
  const int complaints = example::Application::complaints;
  if (validate) std::printf("validation messages: %d\n", complaints);
  return complaints == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
