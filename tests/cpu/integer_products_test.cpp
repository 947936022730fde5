// Products of bytes with a weight that has one group in each row. They must be exact with every
// instruction that can take them.
#include "andon/inspect.hpp"
#include "andon/quantize.hpp"
#include "support/strings.hpp"
#include "tests/cpu/scenarios.hpp"

namespace andon::test {
namespace {

std::vector<Target> integer_targets() {
  std::vector<Target> targets{find_target("host"), host_with_amx()};
  for (const auto& [bytes, has_dot] : {std::pair{16, false}, {64, false}, {64, true}}) {
    CpuTarget& cpu = targets.emplace_back(find_target("host")).cpu;
    cpu.vector_bytes = bytes;
    cpu.vector_registers = bytes == 64 ? 32 : 16;
    cpu.integer_dot = has_dot;
    cpu.amx = false;
  }
  return targets;
}

/// Steps from -`reach` to `reach`. Each row has a zero point of its own, and the first two rows
/// hold only the extremes.
Tensor weight_of_steps(std::int64_t rows, std::int64_t depth, int reach) {
  Random random(reach);
  const auto zero = [&](std::int64_t row) { return reach + row * 7 % (256 - 2 * reach); };
  const Tensor codes = tabulate(u8, {rows, depth}, [&](std::int64_t i) {
    const std::int64_t row = i / depth;
    const std::int64_t step = row == 0 ? reach : row == 1 ? -reach : random.integer(-reach, reach);
    return static_cast<double>(zero(row) + step);
  });
  const Tensor scales = tabulate(f32, {rows, 1}, [](auto row) { return row % 2 == 0 ? 1 : 0.25; });
  return from_codes(
      codes, scales,
      tabulate(u8, {rows, 1}, [&](auto row) { return static_cast<double>(zero(row)); }), 8);
}

TEST(IntegerProducts, AreExactAtTheEndsOfTheirRanges) {
  if (find_target("host").cpu.arch != "x86-64") GTEST_SKIP() << "these schedules are for x86";
  for (const Target& target : integer_targets()) {
    for (const auto& [reach, depth] : {std::pair{64, 333}, {65, 96}, {127, 1000}}) {
      SCOPED_TRACE(cat(target.cpu.vector_bytes, " bytes, steps up to ", reach));
      CpuTrial trial;
      trial.target = target;
      Random random(1);
      const Value x = trial.given(tabulate(i8, {43, depth}, [&, length = depth](std::int64_t i) {
        return static_cast<double>(i < length       ? -128
                                   : i < 2 * length ? 127
                                                    : random.integer(-128, 127));
      }));
      const Value w = trial.graph.weight("w", weight_of_steps(83, depth, reach));
      trial.check(matmul(cast(x, f32), transpose(w)), 0);
      trial.run();
      const std::string method = describe(trial.executable(), trial.inputs()).kernels.back().method;
      EXPECT_NE(method.find("whole rows"), std::string::npos) << method;
      const bool widens = reach > 64 && !target.cpu.integer_dot && !target.cpu.amx;
      EXPECT_EQ(method.find("widened") != std::string::npos, widens) << method;
    }
  }
}

TEST(IntegerProducts, TakeAnyNumberOfRowsInAnyLayout) {
  for (const Target& target : {find_target("host"), host_with_amx()}) {
    CpuTrial trial;
    trial.target = target;
    const Value w = trial.graph.weight("w", weight_of_steps(150, 70, 60));
    const Value x = transpose(trial.input({2, 70, "rows"}, i8, -128, 127));
    trial.check(matmul(cast(x, f32), transpose(w)), 0);
    trial.check(matmul(w, transpose(cast(trial.input({"rows", 70}, i8, -128, 127), f32))), 0);
    for (const int rows : {2, 7, 17, 301}) trial.run({{"rows", rows}});
  }
}

}  // namespace
}  // namespace andon::test
