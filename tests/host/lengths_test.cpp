// What a new length costs, with and without `prepare`, and state under threads and interrupts.
#include <array>
#include <chrono>
#include <set>
#include <thread>

#include "andon/interrupt.hpp"
#include "engine/prepare.hpp"
#include "runtime/strided.hpp"
#include "tests/host/process.hpp"
#include "tests/support/decoder.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

/// One sequence of a decoder, a token at a time.
class Sequence {
 public:
  Sequence(Executable model, const Decoder& decoder)
      : model_(std::move(model)), inputs_(decoder.inputs(model_.device())) {}

  void step() {
    model_.run(inputs_, {&output_, 1}, sizes_);
    ++sizes_.begin()->second;
  }
  std::int64_t allocations_of(int steps) {
    const std::int64_t before = allocations();
    for (int i = 0; i < steps; ++i) step();
    return allocations() - before;
  }
  const Tensor& output() const { return output_; }

 private:
  Executable model_;
  std::vector<Tensor> inputs_;
  Tensor output_ = Tensor::empty(f32, {1, Decoder::kWidth});
  SizeValues sizes_{{"past", 0}};
};

TEST(Lengths, AfterPrepareAThousandTokensCompileAndAllocateNothing) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has the allocator";
  const Decoder decoder{.layers = 2, .capacity = 1100};
  const Executable model = compile(decoder.graph(), {.device = "cpu", .threads = 1});
  model.prepare({{"seq", {1, 1}}, {"past", {0, 2000}}});
  const std::int64_t compiled = statistics().kernels_compiled;
  Sequence sequence(model, decoder);
  sequence.step();
  EXPECT_EQ(sequence.allocations_of(1000), 0);
  EXPECT_EQ(statistics().kernels_compiled, compiled);
}

TEST(Lengths, WithoutPrepareATokenAllocatesNothingForEachLayer) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has the allocator";
  const auto allocations_with = [](int layers) {
    const Decoder decoder{.layers = layers};
    Sequence sequence(compile(decoder.graph(), {.device = "cpu", .threads = 1}), decoder);
    sequence.allocations_of(20);
    return sequence.allocations_of(10);
  };
  // Only the schedulers allocate, once for each distinct kernel. The kernel that saves the state
  // grows with the layers, and so do its scheduler's lists.
  EXPECT_LT(allocations_with(8) - allocations_with(3), 5 * 10);
}

class LengthCalls : public OnPath {};
ANDON_ON_PATHS(LengthCalls, one_path_a_backend());

TEST_P(LengthCalls, ThreadsAtDifferentLengthsGetTheBitsOfOneAlone) {
  const Decoder decoder;
  const Executable model = compile(decoder.graph(), path().options());
  std::array<Tensor, 4> outputs;
  const auto decode = [&](std::size_t number) {
    Sequence sequence(model, decoder);
    for (std::size_t i = 0; i < 15 * (number + 1); ++i) sequence.step();
    return sequence.output();
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(outputs.size());
    for (std::size_t t = 0; t < outputs.size(); ++t) {
      threads.emplace_back([&, t] { outputs[t] = decode(t); });
    }
  }
  for (std::size_t t = 0; t < outputs.size(); ++t) EXPECT_TRUE(same_bits(outputs[t], decode(t)));
}

TEST_P(LengthCalls, ScratchThatGrowsAndShrinksNeverCollides) {
  Trial trial(path());
  const Value x = trial.input({"m", "n"});
  const Value centred = x - mean(x, 0, keepdims);
  trial.check(sum(centred * max(centred, 1, keepdims), 0), 1e-4);
  for (const auto& [m, n] :
       {std::pair(2, 3), {70, 3}, {3, 90}, {71, 91}, {1, 1}, {200, 7}, {2, 3}}) {
    trial.run({{"m", m}, {"n", n}});
  }
}

TEST(Prepare, CoversRangesThatAreTooLargeToVisit) {
  Graph graph;
  const Value x = graph.input("x", f32, {"m", "n"});
  graph.output("y", sum(narrow(x, 1, 0, "m") * 0.8125, 1));
  const Executable model = compile(graph, {.device = "cpu"});
  model.prepare({{"m", {0, 3000}}, {"n", {0, 100'000}}});
  const std::int64_t compiled = statistics().kernels_compiled;
  for (const auto& [m, n] : {std::pair(1, 1), {3, 77'777}, {17, 19}, {611, 613}}) {
    EXPECT_EQ(model({{"x", Tensor::full(f32, {m, n}, 16)}})["y"].at({0}), 13 * m);
  }
  EXPECT_EQ(statistics().kernels_compiled, compiled);
}

TEST(Prepare, VisitsFewPointsAndFindsNarrowBandsBetweenThem) {
  std::set<std::size_t> seen;
  int visits = 0;
  engine::visit_ranges({{"a", {1, 512}}, {"b", {0, 1'000'000}}},
                       [&](const SizeValues& sizes) -> std::optional<std::size_t> {
                         ++visits;
                         const std::int64_t total = sizes.at("a") + sizes.at("b");
                         if (total > 900'001) return std::nullopt;
                         const std::size_t band = total < 777'777 ? 0 : total < 777'780 ? 1 : 2;
                         return *seen.insert(band + (total == 900'001 ? 1 : 0)).first;
                       });
  EXPECT_EQ(seen, (std::set<std::size_t>{0, 1, 2, 3}));
  EXPECT_LT(visits, 70'000);
}

TEST(Prepare, RefusesBadRanges) {
  for (const char* device : {"cpu", "reference"}) {
    const Executable model = compile(Decoder().graph(), {.device = device});
    const auto refuses = [&](const SizeRanges& ranges, const std::vector<std::string>& words) {
      EXPECT_TRUE(fails([&] { model.prepare(ranges); }, ErrorKind::input, words));
    };
    refuses({{"seq", {1, 1}}}, {"'past' needs a range"});
    refuses({{"seq", {1, 1}}, {"pest", {0, 1}}}, {"no size named 'pest'", "past"});
    refuses({{"seq", {2, 1}}, {"past", {0, 1}}}, {"'seq'", "is empty"});
    refuses({{"seq", {1, 1}}, {"past", {-1, 1}}}, {"'past' is negative"});
  }
}

TEST(StateInterrupt, LeavesTheStateAsItWas) {
  // The check is due from the start, so it stops the call as early as it may.
  Graph graph;
  const Value table = graph.input("table", f32, {8, 4});
  const Value x = graph.input("x", f32, {4, 4});
  const Value changed = scatter(table, graph.input("at", i64, {4, 1}), x, 0);
  graph.update(table, changed);
  graph.output("y", matmul(matmul(changed, x), x));
  const Executable model = compile(graph, {.device = "cpu"});
  const TensorMap inputs{{"table", Tensor::full(f32, {8, 4}, 7)},
                         {"x", Tensor::full(f32, {4, 4}, 1)},
                         {"at", Tensor::from_integers({5, 0, 5, 2}, {4, 1})}};
  struct Stop {};
  {
    const InterruptScope scope([] { throw Stop(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_THROW(model(inputs), Stop);
  }
  EXPECT_TRUE(same_bits(inputs.at("table"), Tensor::full(f32, {8, 4}, 7)));
  model(inputs);
  EXPECT_EQ(inputs.at("table").at({5, 0}), 1);
}

TEST(StateInterrupt, UndoesWritesThatWereMadeBeforeIt) {
  // The products would take far longer than the time between two checks.
  Graph graph;
  const Value cache = graph.input("cache", f32, {512, 256});
  const Value x = graph.input("x", f32, {256, 256});
  Value y = update_slice(cache, x, 0, 2);
  graph.update(cache, y);
  for (int i = 0; i < 1000; ++i) y = matmul(y, x);
  graph.output("y", y);
  const Executable model = compile(graph, {.device = "cpu", .threads = 1});
  const Tensor state = Tensor::full(f32, {512, 256}, 7);
  struct Stop {};
  const InterruptScope scope([&] {
    if (state.at({2, 0}) == 0) throw Stop();
  });
  EXPECT_THROW(model({{"cache", state}, {"x", Tensor::full(f32, {256, 256}, 0)}}), Stop);
  EXPECT_TRUE(same_bits(state, Tensor::full(f32, {512, 256}, 7)));
}

TEST(SharedBytes, AreThoseThatAListOfAllBytesHasTwice) {
  Random random(1);
  std::array<std::int64_t, 256> memory{};
  int shared = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::array<Tensor, 2> views;
    std::array<std::set<std::int64_t>, 2> bytes;
    for (std::size_t i = 0; i < views.size(); ++i) {
      const DType dtype = random.pick({boolean, f16, f32, i64});
      Dims shape(random.integer(0, 3));
      Dims strides(shape.size());
      for (std::int64_t& size : shape) size = random.integer(0, 4);
      for (std::int64_t& stride : strides) stride = random.integer(-9, 9);
      const std::int64_t first = 1024 + random.integer(-4, 4) * size_of(dtype);
      views[i] =
          Tensor::wrap(reinterpret_cast<std::byte*>(memory.data()) + first, dtype, shape, strides);
      for (const std::int64_t offset : element_offsets(shape, strides)) {
        for (int byte = 0; byte < size_of(dtype); ++byte) {
          bytes[i].insert(first + offset * size_of(dtype) + byte);
        }
      }
    }
    const bool expected = std::ranges::find_first_of(bytes[0], bytes[1]) != bytes[0].end();
    ASSERT_EQ(runtime::share_bytes(views[0], views[1]), expected) << "trial " << trial;
    shared += expected ? 1 : 0;
  }
  EXPECT_GT(shared, 300);
}

}  // namespace
}  // namespace andon::test
