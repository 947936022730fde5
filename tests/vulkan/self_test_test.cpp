// The trial of a device's matrix paths when it is first opened.
#include <algorithm>
#include <optional>

#include "andon/log.hpp"
#include "tests/vulkan/fixture.hpp"

namespace andon::test {
namespace {

using runtime::vulkan::Fault;
using runtime::vulkan::inject_fault;

/// Each test opens the device afresh, with a cache that holds no verdict.
class SelfTest : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    if (!has_f16_units()) GTEST_SKIP() << "no cooperative matrix";
    had_matrix2_ = device_target("vulkan").gpu.matrix2;
    private_cache_.emplace("ANDON_CACHE_DIR", cache_.path());
    reopen();
    set_log_sink([this](LogLevel, std::string_view message) { warnings_.emplace_back(message); });
  }

  void TearDown() override {
    if (!private_cache_) return;
    set_log_sink({});
    private_cache_.reset();
    reopen();
    EXPECT_TRUE(has_f16_units());
  }

  static void reopen() {
    inject_fault(device(), Fault::lost_at_submit);
    EXPECT_TRUE(fails([] { Tensor::full(f32, {1}, 0).to("vulkan"); }, ErrorKind::device));
  }

  static bool has_f16_units() {
    const auto shapes = device_target("vulkan").gpu.matrix_shapes;
    return std::ranges::find(shapes, f16, &MatrixShape::operand) != shapes.end();
  }

  bool had_matrix2_ = false;
  std::vector<std::string> warnings_;

 private:
  TemporaryFolder cache_;
  std::optional<ScopedEnvironment> private_cache_;
};
ANDON_ON_PATHS(SelfTest, plain_vulkan_path());

TEST_P(SelfTest, AWrongProductWarnsFallsBackAndIsRemembered) {
  inject_fault(device(), Fault::wrong_product);
  EXPECT_FALSE(has_f16_units());

  Trial trial(Path{"fallback", "vulkan", ""});
  trial.check(matmul(trial.input({40, 32}, f16), trial.input({32, 40}, f16)));
  trial.run();

  reopen();
  EXPECT_FALSE(has_f16_units());
  EXPECT_EQ(activity().submits, 0) << "the verdict came from the cache";
  ASSERT_EQ(warnings_.size(), 2U);
  EXPECT_NE(warnings_[0].find("failed the self-test of cooperative matrix"), std::string::npos);
}

TEST_P(SelfTest, WrongAttentionCostsOnlyTheFormThatMadeIt) {
  inject_fault(device(), Fault::wrong_product, /*skip=*/1);
  EXPECT_FALSE(device_target("vulkan").gpu.matrix2);
  EXPECT_EQ(has_f16_units(), had_matrix2_);
  EXPECT_EQ(warnings_.size(), 1U);
}

TEST_P(SelfTest, AttentionWithoutMatrix2IsTriedEvenWhereMatrix2Works) {
  inject_fault(device(), Fault::wrong_product, /*skip=*/had_matrix2_ ? 2 : 1);
  EXPECT_FALSE(has_f16_units());
  ASSERT_EQ(warnings_.size(), 1U);
  EXPECT_NE(warnings_[0].find("cooperative matrix in attention for f16"), std::string::npos);
}

TEST_P(SelfTest, ARefusedShaderIsTriedAgainOnTheNextOpening) {
  inject_fault(device(), Fault::refused_shader);
  EXPECT_FALSE(has_f16_units());
  reopen();
  EXPECT_TRUE(has_f16_units());
  EXPECT_EQ(warnings_.size(), 1U);
}

}  // namespace
}  // namespace andon::test
