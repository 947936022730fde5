// Kernels that read quantised weights, against the reference's products of their values.
#include "andon/inspect.hpp"
#include "ir/types/block_format.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/quantized.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class Quantized : public OnPath {
 protected:
  /// All formats in the full run. Otherwise a few, which between them have each kind of plane and
  /// term.
  static std::vector<std::string> formats() {
    if (full_run() || path().name == "cpu_host") return tested_formats();
    return {"q5_k", "q6_k", "u8_g128"};
  }

  Value stored(Trial& trial, const std::string& format, const Dims& shape) {
    ++weights_;
    return trial.graph.weight(cat('q', weights_), random_quantized(format, shape, weights_));
  }
  Value linear(Trial& trial, const Value& x, const std::string& format, std::int64_t columns) {
    return matmul(x,
                  transpose(cast(stored(trial, format, {columns, x.size(-1).value()}), x.dtype())));
  }

  /// A depth of several blocks. Where the format allows, it ends within one.
  static std::int64_t depth_for(const std::string& name) {
    const ir::BlockFormatPtr format = ir::find_block_format(name);
    return format->has_partial_blocks ? 300 : round_up(288, format->block_size);
  }

  static std::string methods(Trial& trial, const SizeValues& sizes = {}) {
    std::string text;
    for (const KernelInfo& kernel : describe(trial.executable(), trial.inputs(sizes)).kernels)
      text += kernel.method + ';';
    return text;
  }

 private:
  int weights_ = 0;
};
ANDON_ON_PATHS(Quantized, all_paths());

TEST_P(Quantized, AWeightAndItsGatheredRowsHaveExactlyItsValues) {
  for (const std::string& format : formats()) {
    SCOPED_TRACE(format);
    Trial trial(path());
    const Value w = stored(trial, format, {37, depth_for(format)});
    trial.check(w, 0);
    trial.check(take(w, trial.input({5}, i64, 0, 36), 0), 0);
    trial.run();
  }
}

TEST_P(Quantized, AnyViewOfAWeightHasItsValues) {
  Trial trial(path());
  const Value w = stored(trial, "q5_1", {3, 20, 64});
  trial.check(transpose(w), 0);
  trial.check(reshape(w, {40, 96}), 0);
  trial.check(concat({slice(w, 2, 5, 50, 3), slice(w, 2, 1, 9)}, 2), 0);
  trial.check(transpose(concat({w, slice(w, 1, 3, 8)}, 1)), 0);
  trial.check(softmax(w));
  trial.check(sum(w, 1));
  trial.run();
}

TEST_P(Quantized, ProductsOfOneFewAndManyRows) {
  for (const std::string& format : formats()) {
    SCOPED_TRACE(format);
    Trial trial(path());
    const Value x = trial.input({"rows", depth_for(format)}, path().matrix_type());
    trial.check(linear(trial, x, format, 83) + trial.input({83}, x.dtype()));
    for (const int rows : {1, 7, 131}) {
      trial.run({{"rows", rows}});
      EXPECT_EQ(trial.kernels(), rows == 1 ? "matvec" : "matmul");
    }
  }
}

TEST_P(Quantized, IntegerDotProductsLoseNothingOfValuesThatFitBytes) {
  for (const std::string& format : formats()) {
    SCOPED_TRACE(format);
    Trial trial(path());
    trial.options.precision = Precision::i8;
    for (const int rows : {1, 71}) {
      trial.check(linear(trial, trial.given(random_byte_multiples({rows, depth_for(format)}, rows)),
                         format, 83));
    }
    trial.run();
    const bool has_dots = !path().is_vulkan() || path().resolve().gpu.integer_dot;
    EXPECT_EQ(methods(trial).find("integer dot") != std::string::npos,
              has_dots && format != "u4_g7")
        << methods(trial);
  }
}

TEST_P(Quantized, AnOperandOfSignedBytesTakesIntegerDotProductsAtAnyPrecision) {
  Trial trial(path());
  for (const int rows : {1, 21})
    trial.check(linear(trial, cast(trial.input({rows, 256}, i8, -128, 127), f32), "u8_g128", 40));
  trial.run();
  const bool has_dots = !path().is_vulkan() || path().resolve().gpu.integer_dot;
  EXPECT_EQ(methods(trial).find("integer dot") != std::string::npos, has_dots) << methods(trial);
}

TEST_P(Quantized, TheLargestCodesAndBytesOverflowNoPartialSum) {
  for (const char* format : {"q4_1", "q5_1", "q6_k", "u8_g128"}) {
    SCOPED_TRACE(format);
    // Every byte is all ones, but for the exponents of the scales.
    const ir::BlockFormatPtr described = ir::find_block_format(format);
    std::vector<std::byte> blocks(described->row_bytes(256) * 16, std::byte{0xff});
    for (std::size_t at = 0; at < blocks.size(); at += described->block_bytes) {
      if (described->name == "q6_k") {
        blocks[at + 209] = std::byte{0x20};
      } else {
        blocks[at + 1] = blocks[at + 3] = std::byte{0x30};
      }
      if (described->name == "u8_g128") blocks[at + 4] = std::byte{0};
    }
    Trial trial(path());
    trial.options.precision = Precision::i8;
    const Value w = trial.graph.weight("w", from_blocks(blocks, format, {16, 256}));
    for (const int rows : {1, 3})
      trial.check(matmul(trial.given(Tensor::full(f32, {rows, 256}, -127 * 0x1p20)), transpose(w)));
    trial.run();
  }
}

TEST_P(Quantized, ALayersProductsShareOneKernelWhateverTheirFormats) {
  for (const Precision precision : {Precision::exact, Precision::i8}) {
    // Strict guards check each element to the bound of its own terms.
    Trial trial(path(), GuardMode::strict);
    trial.options.precision = precision;
    trial.options.sample_rate = 1;
    const double tolerance = precision == Precision::i8 ? 0.02 : usual_tolerance(f32);
    const Value x = rms_norm(trial.input({1, 512}), trial.weight({512}));
    const Value heads = reshape(linear(trial, x, "q4_k", 192), {3, 64});
    const Value turned = concat({-slice(heads, -1, 32), slice(heads, -1, 0, 32)}, -1);
    trial.check(heads * trial.input({64}) + turned * trial.input({64}), tolerance);
    trial.check(linear(trial, x, "q6_k", 70) + linear(trial, x, "q8_0", 70), tolerance);
    trial.check(matmul(x, transpose(trial.weight({24, 512}))));
    trial.run();
    EXPECT_EQ(trial.kernels(), "matvec");
  }
}

TEST_P(Quantized, AWeightMayBeOnEitherSideInABatchOrSummedOverItsRows) {
  for (const Precision precision : {Precision::exact, Precision::i8}) {
    Trial trial(path());
    trial.options.precision = precision;
    const Value x = trial.given(random_byte_multiples({2, 21, 96}, 1));
    const Value w = stored(trial, "q4_0", {50, 96});
    trial.check(matmul(w, transpose(x)));
    trial.check(transpose(matmul(x, transpose(w))));
    trial.check(matmul(x, transpose(slice(w, 0, 3, 40))));
    trial.check(matmul(x, transpose(stored(trial, "q8_0", {2, 48, 96}))));
    trial.check(matmul(x, stored(trial, "q8_0", {96, 64})));
    trial.check(
        matmul(trial.given(random_byte_multiples({1, 96}, 2)), stored(trial, "q4_1", {96, 32})));
    trial.check(matmul(w, transpose(w)));
    trial.run();
  }
}

TEST_P(Quantized, AWeightOfAnyFloatTypeTakesAQuantisedTensor) {
  for (const DType dtype : {f16, bf16}) {
    Graph graph;
    const Value w = graph.weight("w", dtype, {"n", 64});
    graph.output("values", cast(w, f32));
    graph.output("y", matmul(graph.input("x", dtype, {20, 64}), transpose(w)));
    const TensorMap weights{{"w", random_quantized("q8_0", {40, 64}, 1)}};
    const TensorMap inputs{{"x", random_tensor(dtype, {20, 64}, 2)}};
    expect_like_reference(graph, path().options(), inputs, {}, weights);
  }
}

TEST_P(Quantized, ASumOfManyTermsKeepsItsAccuracy) {
  Trial trial(path());
  for (const int rows : {1, 3})
    trial.check(linear(trial, trial.input({rows, 20'480}, f32, 0, 1), "q4_1", 16));
  trial.run();
}

TEST(QuantizedBinding, OnlyAFloatWeightOfItsShapeTakesAQuantisedTensor) {
  const Tensor small = random_quantized("q4_0", {4, 32}, 1);
  const auto bind = [&](DType dtype, const Shape& shape) {
    Graph graph;
    graph.output("y", graph.weight("w", dtype, shape));
    compile(graph, {.device = "cpu"}, {{"w", small}});
  };
  EXPECT_TRUE(
      fails([&] { bind(i32, {4, 32}); }, ErrorKind::input, {"weight 'w'", "q4_0[4, 32]", "i32"}));
  EXPECT_TRUE(fails([&] { bind(f32, {32, 4}); }, ErrorKind::input, {"weight 'w'", "f32[32, 4]"}));
  Graph graph;
  graph.output("y", -graph.input("x", f32, {4, 32}));
  EXPECT_TRUE(fails([&] { compile(graph, {.device = "cpu"})({{"x", small}}); }, ErrorKind::input,
                    {"input 'x'", "only a weight"}));
}

TEST(QuantizedBinding, AProductHoldsNoCopyOfTheWeightsValues) {
  Graph graph;
  const Value w = graph.weight("w", random_quantized("q4_0", {2048, 2048}, 1));
  graph.output("y", matmul(graph.input("x", f16, {512, 2048}), transpose(cast(w, f16))));
  for (const char* target : {"x86-64-v3", "vulkan-plain", "vulkan-coopmat"}) {
    const PlanInfo plan = describe(graph, find_target(target), {.threads = 1});
    EXPECT_EQ(plan.kernels.size(), 1) << target;
    EXPECT_LT(plan.scratch_bytes, 2048 * 2048 * 2) << target;
  }
}

}  // namespace
}  // namespace andon::test
