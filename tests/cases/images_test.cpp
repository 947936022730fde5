// Convolution, pooling, padding and resizing. The reference shares these ops' definitions with the
// kernels, so each op also has answers that are worked out here.
#include "support/strings.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Images : public OnPath {};
ANDON_ON_PATHS(Images, all_paths());

/// For what the planner and the ops decide, which is the same on every path.
class ImagePlans : public OnPath {};
ANDON_ON_PATHS(ImagePlans, one_path_a_backend());

Value row_of(Trial& trial, const std::vector<float>& values) {
  const auto count = static_cast<std::int64_t>(values.size());
  return trial.given(tabulate(f32, {1, 1, count}, [&](std::int64_t i) { return values[i]; }));
}

struct Geometry {
  int taps;
  int stride;
  int dilation;
  int padding;
  int groups;
};

/// Two spatial axes, by the definition: each pair of a window and a tap links one element of the
/// image to one place. A transposed convolution sums along the same links the other way.
void expect_by_definition(Trial& trial, const Geometry& g, bool transposed) {
  constexpr std::int64_t kChannels = 4;
  constexpr std::int64_t kSide = 9;
  const std::int64_t each = kChannels / g.groups;
  const int room = kSide + 2 * g.padding - (g.taps - 1) * g.dilation - 1;
  const std::int64_t places = room / g.stride + 1;
  const std::int64_t from = transposed ? places : kSide;
  const std::int64_t to = transposed ? kSide : places;
  const auto element = [](std::int64_t i) { return static_cast<double>(i * 7 % 11 - 5); };
  const auto weight = [](std::int64_t i) { return static_cast<double>(i * 5 % 7 - 3); };
  std::vector<double> sums(kChannels * to * to);
  for (std::int64_t w = 0; w < kChannels * each * g.taps * g.taps; ++w) {
    const std::int64_t filter = w / g.taps / g.taps / each;
    const std::int64_t channel = filter / each * each + w / g.taps / g.taps % each;
    for (std::int64_t p = 0; p < places * places; ++p) {
      const std::int64_t y = p / places * g.stride + w / g.taps % g.taps * g.dilation - g.padding;
      const std::int64_t x = p % places * g.stride + w % g.taps * g.dilation - g.padding;
      if (std::min(x, y) < 0 || std::max(x, y) >= kSide) continue;
      const std::int64_t pixel = (channel * kSide + y) * kSide + x;
      const std::int64_t place = filter * places * places + p;
      sums[transposed ? pixel : place] += weight(w) * element(transposed ? place : pixel);
    }
  }
  const Value x = trial.given(tabulate(f32, {1, kChannels, from, from}, element));
  const Value w = trial.given(tabulate(f32, {kChannels, each, g.taps, g.taps}, weight));
  const ConvOptions options{
      {g.stride}, {g.padding}, {g.dilation}, g.groups, {transposed ? room % g.stride : 0}};
  trial.expect(transposed ? conv_transpose(x, w, options) : conv(x, w, options), sums);
}

TEST_P(ImagePlans, BothConvolutionsFollowTheirDefinition) {
  for (const Geometry& geometry : std::vector<Geometry>{
           {3, 1, 1, 1, 1}, {3, 2, 1, 1, 2}, {2, 3, 1, 0, 1}, {3, 2, 2, 3, 4}, {4, 2, 1, 1, 4}}) {
    Trial trial(path());
    expect_by_definition(trial, geometry, false);
    expect_by_definition(trial, geometry, true);
    trial.run();
  }
}

TEST_P(Images, ConvolutionsTakeAnyNumberOfChannels) {
  const DType type = path().matrix_type();
  for (const std::int64_t channels : {3, 24, 80}) {
    Trial trial(path());
    const Value x = trial.input({2, channels, 9, 7}, type);
    trial.check(conv(x, trial.weight({19, channels, 3, 3}, type), trial.input({19}, type),
                     {.stride = {1, 2}, .padding = {1, 0, 2, 1}}));
    trial.run();
  }
}

TEST_P(Images, ConvolutionsHaveOneToThreeAxes) {
  Trial trial(path());
  const DType type = path().matrix_type();
  trial.check(conv(trial.input({2, 16, 41}, type), trial.input({24, 8, 5}, type),
                   {.stride = {2}, .padding = {4}, .dilation = {3}, .groups = 2}));
  trial.check(conv(trial.input({1, 8, 4, 5, 6}, type), trial.weight({2, 8, 2, 3, 3}, type),
                   {.padding = {1}}));
  trial.run();
}

TEST_P(ImagePlans, AnUnpaddedAxisMayBeNamedInsideAPaddedOne) {
  Trial trial(path());
  const Value x = trial.input({1, 8, 2, 3, "w"});
  trial.check(conv(x, trial.weight({2, 8, 1, 2, 2}), {.padding = {0, 1, 0}}));
  trial.run({{"w", 4}});
}

TEST_P(Images, ABlockOfAResidualNetworkIsOneKernelForEachConvolution) {
  Trial trial(path());
  const DType type = path().matrix_type();
  const auto layer = [&](const Value& x, std::int64_t taps) {
    const Value w = trial.weight({16, 16, taps, taps}, type, -0.2, 0.2);
    const Value y = conv(x, w, trial.weight({16}, type), {.padding = {taps / 2}});
    return y * trial.weight({16, 1, 1}, type) + trial.weight({16, 1, 1}, type);
  };
  const Value x = relu(layer(trial.input({"batch", 16, "height", "width"}, type), 1));
  trial.check(relu(layer(relu(layer(x, 3)), 3) + x));
  trial.run({{"batch", 2}, {"height", 6}, {"width", 11}});
  // A GPU has no packed weights, so each call first copies the larger filters into the sum's order.
  EXPECT_EQ(trial.kernels(), cat(path().is_vulkan() ? "map map " : "", "matmul matmul matmul"));
  trial.run({{"batch", 1}, {"height", 1}, {"width", 3}});
}

TEST_P(Images, DepthwiseConvolutionsAndPoolsAreMapsWithTheirActivations) {
  Trial trial(path());
  const Value x = conv(trial.input({2, 8, "height", 9}), trial.weight({20, 8, 1, 1}));
  const Value y =
      conv(x, trial.weight({20, 1, 3, 3}), {.stride = {2}, .padding = {1}, .groups = 20});
  trial.check(max_pool(clip(y, 0, 6), {3}, {.stride = {1}, .padding = {1}}) + 1);
  trial.run({{"height", 10}});
  // The first of the maps copies the depthwise filters, with their channels innermost.
  EXPECT_EQ(trial.kernels(), "matmul map map map");
}

// A host tensor becomes row-major on its way to a GPU, so only the CPU sees both layouts.
TEST(ImageLayouts, AnInputIsCopiedOnlyIfItsChannelsAreNotInnermost) {
  const Tensor memory = random_tensor(f32, {2, 16, 5, 5}, 1);
  for (const bool channels_last : {false, true}) {
    Trial trial(one_path_a_backend().front());
    const Value x =
        trial.given(channels_last ? memory.view({2, 16, 5, 5}, {400, 1, 80, 16}) : memory);
    trial.check(conv(x, trial.weight({16, 16, 3, 3}), {.padding = {1}}));
    trial.run();
    EXPECT_EQ(trial.kernels(), channels_last ? "matmul" : "map matmul");
  }
}

TEST_P(ImagePlans, PoolsLeaveThePaddingOut) {
  Trial trial(path());
  const Value x = row_of(trial, {-4, -1, -3, -8, -2, -6});
  trial.expect(max_pool(x, {3}, {.stride = {2}, .padding = {1}}), {-1, -1, -2});
  trial.expect(max_pool(x, {2}, {.stride = {4}, .dilation = {2}, .ceil_mode = true}), {-3, -2});
  PoolOptions options{.stride = {2}, .padding = {1}, .ceil_mode = true};
  trial.expect(avg_pool(x, {3}, options), {-5.0 / 3, -4, -16.0 / 3, -3}, 1e-6);
  options.count_include_pad = false;
  trial.expect(avg_pool(x, {3}, options), {-2.5, -4, -16.0 / 3, -6}, 1e-6);
  trial.expect(max_pool(cast(x, i8), {2}, {.padding = {1}}), {-4, -1, -2, -6});
  trial.expect(unfold(x, -1, 3, 2), {-4, -1, -3, -3, -8, -2});
  trial.check(avg_pool(trial.input({1, 3, 20, 17}, f16), {9}, {.stride = {4}, .padding = {2}}));
  trial.run();
}

TEST_P(ImagePlans, PaddingHasFourModes) {
  Trial trial(path());
  const Value x = row_of(trial, {1, 2, 3});
  trial.expect(pad(x, {2, -1}, PadMode::constant, 7), {7, 7, 1, 2});
  trial.expect(pad(x, {0, 0, 1, 0}), {0, 0, 0, 1, 2, 3});
  trial.expect(pad(x, {2, 1}, PadMode::reflect), {3, 2, 1, 2, 3, 2});
  trial.expect(pad(x, {2, 1}, PadMode::replicate), {1, 1, 1, 2, 3, 3});
  trial.expect(pad(x, {2, 1}, PadMode::circular), {2, 3, 1, 2, 3, 1});
  trial.run();
}

TEST_P(ImagePlans, ResizingHasThreeModes) {
  Trial trial(path());
  const Value x = row_of(trial, {0, 4, 8});
  trial.expect(resize(x, {6}), {0, 0, 4, 4, 8, 8});
  trial.expect(resize(x, {4}), {0, 0, 4, 8});
  trial.expect(resize(x, {6}, ResizeMode::linear), {0, 1, 3, 5, 7, 8}, 1e-6);
  trial.expect(resize(x, {5}, ResizeMode::linear, true), {0, 2, 4, 6, 8}, 1e-6);
  trial.expect(resize(x, {5}, ResizeMode::cubic, true), {0, 1.625, 4, 6.375, 8}, 1e-6);
  const Value image = trial.input({1, 2, "height", 5});
  trial.check(resize(image, {image.size(2) + 3, 4}, ResizeMode::linear));
  trial.run({{"height", 4}});
}

TEST_P(Images, AProductMayEndWithinARunOfItsOperand) {
  Trial trial(path());
  const Value heads = trial.input({3, 20, 32}, path().matrix_type());
  const Value rows = slice(reshape(transpose(heads, {1, 0, 2}), {20, 96}), 1, 0, 72);
  trial.check(matmul(rows, trial.input({72, 40}, path().matrix_type())));
  trial.run();
}

TEST(ImageText, WindowsPrintAndParse) {
  const Graph graph = Graph::parse(
      "input x: f32[batch, 2, height, 9]\n"
      "y = max_pool(pad(x, pad=[1, 2], mode=reflect), kernel_size=3, stride=[2, 1], padding=1)\n"
      "output y\n");
  const std::string text = graph.to_text();
  EXPECT_NE(text.find("axis=2, start=-1, steps=[2, 1])"), std::string::npos) << text;
  EXPECT_EQ(Graph::parse(text).to_text(), text);
  EXPECT_TRUE(fails([] { Graph::parse("input x: f32[4]\ny = resize(x, size=[8], mode=area)\n"); },
                    ErrorKind::input, {"'mode' must be one of nearest, linear, cubic"}));
}

TEST(ImageErrors, NameTheOpAndTheShapes) {
  Graph graph;
  const Value x = graph.input("x", f32, {1, 6, 4, "width"});
  const Value w = graph.input("w", f32, {8, 6, 5, 5});
  const auto refuses = [](const std::function<void()>& build,
                          const std::vector<std::string>& words) {
    return fails(build, ErrorKind::input, words);
  };
  EXPECT_TRUE(refuses([&] { conv(x, w); },
                      {"conv", "spans 5", "x is f32[1, 6, 4, width]", "w is f32[8, 6, 5, 5]"}));
  EXPECT_TRUE(refuses([&] { conv(x, w, {.groups = 4}); },
                      {"conv", "4 groups don't divide 6 channels", "w is f32[8, 6, 5, 5]"}));
  EXPECT_TRUE(refuses([&] { conv_transpose(x, w); }, {"conv_transpose", "is for 8 channels"}));
  EXPECT_TRUE(refuses([&] { conv(x, w, {.stride = {0}}); }, {"'stride' is [0]"}));
  const std::string same = "input x: f32[1, 1, 4]\ny = conv(x, x, padding=same)\noutput y";
  EXPECT_TRUE(refuses([&] { Graph::parse(same); }, {"conv", "'padding' takes numbers"}));
  EXPECT_TRUE(refuses([&] { max_pool(x, {2, 2, 2}); }, {"max_pool", "'kernel_size'"}));
  EXPECT_TRUE(refuses([&] { pad(x, {0, 0, 4, 0}, PadMode::reflect); }, {"pad", "reflected"}));
  graph.output("y", conv(x, w, {.padding = {1}}));
  const Executable executable = compile(graph, {.device = "reference"});
  const TensorMap inputs{{"x", random_tensor(f32, {1, 6, 4, 2}, 1)},
                         {"w", random_tensor(f32, {8, 6, 5, 5}, 2)}};
  EXPECT_TRUE(refuses([&] { executable(inputs); }, {"conv", "spans 5", "width = 2"}));
}

}  // namespace
}  // namespace andon::test
