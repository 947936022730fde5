// Guards see a quantised weight as its values.
#include "ir/types/block_format.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/quantized.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

class QuantizedGuards : public OnPath {
 protected:
  static constexpr std::int64_t kColumns = 48;

  static std::optional<GuardReport> report_of(const Tensor& x, const Tensor& w, Precision precision,
                                              GuardMode mode = GuardMode::on) {
    Graph graph;
    const Value input = graph.input("x", f32, Shape(x.shape().begin(), x.shape().end()));
    graph.output("y", relu(matmul(input, transpose(graph.weight("w", w)))));
    Options options = path().options(mode);
    options.precision = precision;
    options.sample_rate = 1;
    try {
      compile(graph, options)({{"x", x}});
    } catch (const GuardError& error) {
      return error.report();
    }
    return std::nullopt;
  }

  static void expect_origin(const std::optional<GuardReport>& report, FaultKind kind,
                            const std::string& name, const Dims& index) {
    ASSERT_TRUE(report.has_value());
    const GuardReport found = report.value_or(GuardReport{});
    EXPECT_EQ(found.kind, kind) << found.message;
    EXPECT_EQ(found.origin.source.name, name) << found.message;
    EXPECT_EQ(found.origin.index, index) << found.message;
  }
};
ANDON_ON_PATHS(QuantizedGuards, one_path_a_backend());

TEST_P(QuantizedGuards, ANanScaleIsReportedAsTheWeightsElement) {
  // The longer row is searched by a probe.
  for (const std::int64_t depth : {256, 1 << 15}) {
    const Tensor healthy = random_quantized("q4_0", {kColumns, depth}, 1);
    std::vector<std::byte> blocks(blocks_of(healthy).begin(), blocks_of(healthy).end());
    const ir::BlockFormatPtr format = ir::find_block_format("q4_0");
    blocks[41 * format->row_bytes(depth) + 5 * format->block_bytes + 1] = std::byte{0x7e};
    const Tensor damaged = from_blocks(blocks, "q4_0", healthy.shape());
    for (const int rows : {1, 9}) {
      const Tensor x = random_tensor(f32, {rows, depth}, 2);
      expect_origin(report_of(x, damaged, Precision::exact), FaultKind::nan, "w", {41, 160});
      expect_origin(report_of(x, damaged, Precision::i8), FaultKind::nan, "w", {41, 160});
    }
    expect_origin(
        report_of(Tensor::full(f32, {1, depth}, 0), damaged, Precision::exact, GuardMode::strict),
        FaultKind::nan, "w", {41, 160});
  }
}

TEST_P(QuantizedGuards, RoundingToBytesHidesNoNanOrInfinity) {
  const Tensor w = random_quantized("q4_k", {kColumns, 256}, 1);
  for (const std::int64_t rows : {1, 9}) {
    for (const auto& [value, kind] : {std::pair{kNan, FaultKind::nan},
                                      {kInf, FaultKind::positive_inf},
                                      {-kInf, FaultKind::negative_inf}}) {
      const Tensor x = random_tensor(f32, {rows, 256}, 2);
      static_cast<float*>(x.data())[(rows - 1) * 256 + 77] = value;
      expect_origin(report_of(x, w, Precision::i8), kind, "x", {rows - 1, 77});
    }
  }
}

TEST_P(QuantizedGuards, StrictGuardsAllowForRoundingToBytesAtAnyMagnitude) {
  const Tensor w = random_quantized("q6_k", {kColumns, 256}, 1);
  for (const std::int64_t rows : {1, 9}) {
    for (const double size : {0.0, 1e-42, 1e-37, 1e-20, 1.0, 1e30}) {
      const Tensor x = random_tensor(f32, {rows, 256}, 2, -size, size);
      static_cast<float*>(x.data())[3] *= 1000;  // Its neighbours round to nearly nothing.
      const auto report = report_of(x, w, Precision::i8, GuardMode::strict);
      EXPECT_FALSE(report.has_value()) << size << ": " << report.value_or(GuardReport{}).message;
    }
  }
}

}  // namespace
}  // namespace andon::test
