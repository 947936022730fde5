// Calls that are submitted without waiting.
#include <thread>

#include "andon/log.hpp"
#include "tests/embedding/fixture.hpp"

namespace andon::test {
namespace {

class Submit : public WithApplication {
 protected:
  Submission submit(const Executable& model, const Tensor& x, const Tensor& y,
                    const SubmitOptions& order = {}) const {
    return device->submit(model, {&x, 1}, {&y, 1}, order);
  }
};
ANDON_ON_PATHS(Submit, plain_vulkan_path());

TEST_P(Submit, WaitsForItsSemaphoreAndSignalsItsOwn) {
  start();
  const Executable model = compile(increment(), options());
  const Mapped x = mapped({0, 0, 0});
  const Mapped y = mapped({-1, -1, -1});
  VkSemaphore timeline = app->make_timeline();
  Submission call =
      submit(model, x.tensor, y.tensor, {.wait = {{timeline, 1}}, .signal = {{timeline, 2}}});
  EXPECT_FALSE(call.done());
  EXPECT_EQ(y.values[0], -1);
  x.values[1] = 5;
  signal({timeline, 1});
  app->wait({timeline, 2});
  EXPECT_EQ(y.read(), (std::vector<float>{1, 6, 1}));
  call.wait();
  EXPECT_TRUE(call.done());
}

TEST_P(Submit, FollowsEarlierWorkOnTheQueueWithNoSemaphore) {
  start();
  const Executable model = compile(increment(), options());
  const example::Buffer buffer = app->make_buffer(
      4000, false, example::Application::kUsage | VK_BUFFER_USAGE_TRANSFER_DST_BIT);
  const std::array tensors{device->wrap(buffer.description, f32, {1000}),
                           Tensor::empty(f32, {1000}, device->name())};
  VkSemaphore timeline = app->make_timeline();
  const auto clear = [&](VkCommandBuffer commands) {
    vkCmdFillBuffer(commands, buffer.description.handle, 0, VK_WHOLE_SIZE, 0);
  };
  app->submit(app->record(clear), {timeline, 0}, {timeline, 1});
  EXPECT_EQ(tensors[0].at({999}), 0);

  // More calls than there are slots, and none is waited for until all are submitted.
  std::vector<Submission> calls;
  for (int i = 0; i < 30; ++i) calls.push_back(submit(model, tensors[i % 2], tensors[1 - i % 2]));
  EXPECT_EQ(tensors[0].to_floats(), std::vector<float>(1000, 30));
  for (Submission& call : calls) call.wait();
}

TEST_P(Submit, EachCallInFlightKeepsItsOwnSizesAndItsOwnReport) {
  start();
  const Executable model = compile(logarithm(), options());
  model.prepare({{"n", {1, 12}}});
  VkSemaphore gate = app->make_timeline();
  std::vector<Mapped> results;
  std::vector<Submission> calls;
  for (std::size_t length = 1; length <= 12; ++length) {
    std::vector<float> values(length, 1);
    if (length % 3 == 0) values.back() = -1;
    results.push_back(mapped(std::vector<float>(length, 0)));
    if (length == 9) signal({gate, 1});  // Eight are in flight, and the ninth needs a slot.
    calls.push_back(
        submit(model, mapped(values).tensor, results.back().tensor, {.wait = {{gate, 1}}}));
  }
  for (std::size_t length = 12; length > 0; --length) {
    Submission& call = calls[length - 1];
    if (length % 3 == 0) {
      const std::string index = "[" + std::to_string(length - 1) + "]";
      EXPECT_TRUE(fails([&] { call.wait(); }, ErrorKind::guard, {"NaN", "made by log", index}));
    } else {
      call.wait();
      EXPECT_EQ(results[length - 1].read(), std::vector<float>(length, 1));
    }
  }
}

TEST_P(Submit, AFaultIsReportedEvenIfItsTensorsWereOverwritten) {
  start();
  const Executable model = compile(logarithm(), options());
  VkSemaphore timeline = app->make_timeline();
  for (const bool input_too : {false, true}) {
    const Mapped x = mapped({1, -1});
    const Mapped y = mapped({0, 0});
    const TimelineValue done{timeline, input_too ? 2U : 1U};
    Submission call = submit(model, x.tensor, y.tensor, {.signal = {done}});
    app->wait(done);
    y.values[1] = 7;
    if (input_too) x.values[1] = 1;
    EXPECT_TRUE(fails([&] { call.wait(); }, ErrorKind::guard,
                      {"'y'", input_too ? "changed before its wait" : "made by log"}));
    EXPECT_EQ(y.values[1], 7);
  }
}

TEST_P(Submit, ABadIndexIsAnIndexError) {
  start();
  Graph graph;
  const Value values = graph.input("x", f32, {3});
  graph.output("y", take(values, cast(values, i32)));
  const Executable model = compile(graph, options());
  const Mapped x = mapped({0, 9, 1});
  const Mapped y = mapped({0, 0, 0});
  EXPECT_TRUE(fails([&] { submit(model, x.tensor, y.tensor).wait(); }, ErrorKind::index, {"9"}));
  const TimelineValue done{app->make_timeline(), 1};
  Submission call = submit(model, x.tensor, y.tensor, {.signal = {done}});
  app->wait(done);
  x.values[1] = 2;
  EXPECT_TRUE(fails([&] { call.wait(); }, ErrorKind::index, {"take", "changed before its wait"}));
}

TEST_P(Submit, AFaultThatNothingWaitsForIsLogged) {
  start();
  std::string logged;
  set_log_sink([&](LogLevel /*level*/, std::string_view message) { logged += message; });
  {
    const Submission dropped =
        submit(compile(logarithm(), options()), mapped({-1}).tensor, mapped({0}).tensor);
  }
  set_log_sink({});
  EXPECT_NE(logged.find("made by log"), std::string::npos) << logged;
}

TEST_P(Submit, TakesHostInputsAndEveryGuardMode) {
  start();
  const Mapped y = mapped({0, 0});
  const Tensor x = Tensor::from({1, 0, -1}, {3}).view({2}, {2});
  const Executable logging =
      compile(logarithm(), {.device = device->name(), .action = GuardAction::log});
  submit(logging, x, y.tensor).wait();
  EXPECT_EQ(logging.reports().size(), 1U);
  EXPECT_EQ(y.values[0], 1);
  submit(compile(logarithm(), {.device = device->name(), .guard = GuardMode::off}), x, y.tensor)
      .wait();
  const Executable strict =
      compile(increment(), {.device = device->name(), .guard = GuardMode::strict});
  submit(strict, x, y.tensor).wait();
  EXPECT_EQ(y.read(), (std::vector<float>{2, 0}));
}

TEST_P(Submit, RefusesWhatNeedsTheHostAfterwards) {
  start();
  const Executable model = compile(increment(), options());
  const Tensor x = mapped({1, 2}).tensor;
  const auto refused = [&](const Executable& executable, const Tensor& y,
                           const std::string& words) {
    return fails([&] { submit(executable, x, y).wait(); }, ErrorKind::input, {words});
  };
  EXPECT_TRUE(refused(model, Tensor::empty(f32, {2}), "on the host"));
  EXPECT_TRUE(refused(model, {}, "empty"));
  EXPECT_TRUE(refused(model, x, "overlaps"));
  EXPECT_TRUE(refused(model, mapped({0}).tensor, "has the shape [1]"));
  EXPECT_TRUE(refused(compile(increment(), {.device = "cpu"}), x, "compiled for cpu"));
  Graph counter;
  const Value count = counter.input("count", f32, {2});
  counter.update(count, count + 1);
  EXPECT_TRUE(refused(compile(counter, options()), x, "updates its input 'count'"));
  EXPECT_TRUE(
      fails([&] { submit(model, x, x, {.wait = {{}}}).wait(); }, ErrorKind::input, {"null"}));
}

TEST_P(Submit, ThreadsShareAnExecutableAndTheApplicationsQueue) {
  std::mutex queue_mutex;
  create();
  app->queue.mutex = &queue_mutex;
  adopt();
  {
    const Executable model = compile(increment(), options());
    const auto count_to_forty = [&] {
      const std::array tensors{Tensor::full(f32, {8}, 0).to(device->name()),
                               Tensor::empty(f32, {8}, device->name())};
      std::array<Submission, 5> calls;
      for (int i = 0; i < 40; ++i) calls[i % 5] = submit(model, tensors[i % 2], tensors[1 - i % 2]);
      EXPECT_EQ(model({{"x", tensors[0]}})["y"].to_floats(), std::vector<float>(8, 41));
    };
    const std::array threads{std::jthread(count_to_forty), std::jthread(count_to_forty)};
    VkSemaphore timeline = app->make_timeline();
    for (std::uint64_t i = 0; i < 20; ++i) {
      VkCommandBuffer commands = app->record([](VkCommandBuffer /*empty*/) {});
      const std::scoped_lock lock(queue_mutex);
      app->submit(commands, {timeline, i}, {timeline, i + 1});
    }
  }
  device->close();
}

}  // namespace
}  // namespace andon::test
