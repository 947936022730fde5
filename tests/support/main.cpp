#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <optional>

#include "runtime/vulkan/probes.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

/// Fails each test during which the Vulkan validation layers reported anything.
class ValidationListener : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    before_ = runtime::vulkan::validation_messages();
  }
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    EXPECT_EQ(runtime::vulkan::validation_messages(), before_) << "see the log above";
  }
  std::int64_t before_ = 0;
};

bool has_validation_layers() {
  const auto holds_them = [](const std::string& folder) {
    return access((folder + "/VkLayer_khronos_validation.json").c_str(), R_OK) == 0;
  };
  return holds_them(environment("VK_ADD_LAYER_PATH")) ||
         holds_them("/usr/share/vulkan/explicit_layer.d");
}

}  // namespace
}  // namespace andon::test

int main(int argc, char** argv) {
  using namespace andon::test;
  testing::InitGoogleTest(&argc, argv);
  if (has_validation_layers()) setenv("ANDON_VULKAN_VALIDATION", "1", /*replace=*/0);
  testing::UnitTest::GetInstance()->listeners().Append(new ValidationListener);

  // Tests neither fill the user's cache nor pass because of what it holds.
  std::optional<TemporaryFolder> cache;
  if (!in_new_process()) setenv("ANDON_CACHE_DIR", cache.emplace().path().c_str(), 1);
  return RUN_ALL_TESTS();
}
