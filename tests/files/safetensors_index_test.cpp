// Checkpoints in several .safetensors files, with a JSON index.
#include <filesystem>

#include "andon/andon.h"
#include "andon/files.hpp"
#include "support/strings.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

class ShardedCheckpoint : public WithFiles {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(path("model/part"));
    save_safetensors(path("model/1.safetensors"), {{"a", number(1)}, {"b", number(-1)}});
    save_safetensors(path("model/part/2.safetensors"), {{"b", number(2)}, {"extra", number(3)}});
    save_safetensors(path("outside.safetensors"), {{"a", number(4)}});
  }
  static Tensor number(double value) { return Tensor::full(f32, {}, value); }
  static std::string listing_of(std::string_view entries) {
    return cat(R"({"metadata": {"total_size": 8, "weight_map": [1]}, "weight_map": {)", entries,
               "}}");
  }
  std::string index(std::string_view text) {
    return put("model/model.safetensors.index.json", text);
  }
  testing::AssertionResult refused(std::string_view text, const std::string& reason,
                                   ErrorKind kind = ErrorKind::input) {
    return fails([&] { load_safetensors(index(text)); }, kind, {"index.json: ", reason});
  }
  const std::string both = listing_of(R"("a": "1.safetensors", "b": "./part/2.safetensors")");
};

TEST_F(ShardedCheckpoint, GivesEachListedTensorFromItsOwnShard) {
  for (const std::string& file : {index(both), put("model/marked.json", "\xEF\xBB\xBF" + both),
                                  put("model/no extension", "\r\n" + both)}) {
    const TensorMap tensors = load_safetensors(file);
    ASSERT_EQ(tensors.size(), 2U);
    EXPECT_EQ(tensors.at("a").at({}), 1);
    EXPECT_EQ(tensors.at("b").at({}), 2);
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(ShardedCheckpoint, LoadsFromC) {
  andon_weights* weights = nullptr;
  ASSERT_EQ(andon_weights_create(&weights), ANDON_OK);
  EXPECT_EQ(andon_weights_load(weights, index(both).c_str()), ANDON_OK);
  andon_weights_destroy(weights);
}

TEST_F(ShardedCheckpoint, MayBeAFolderOfLinksAsInHuggingFacesCache) {
  put("blob", listing_of(R"("a": "shard.safetensors")"));
  std::filesystem::create_symlink("../blob", path("model/linked.json"));
  std::filesystem::create_symlink("../outside.safetensors", path("model/shard.safetensors"));
  EXPECT_EQ(load_safetensors(path("model/linked.json")).at("a").at({}), 4);
}

TEST_F(ShardedCheckpoint, NamesNeverLeadOutsideTheFolder) {
  for (const std::string& shard : {cat("../outside.safetensors"), path("outside.safetensors"),
                                   cat("part/../../outside.safetensors")}) {
    EXPECT_TRUE(refused(listing_of(cat(R"("a": ")", shard, '"')), "from the index's folder"));
  }
  EXPECT_TRUE(refused(listing_of(R"("a": "..\u0000/x")"), "not a file's name"));
  EXPECT_TRUE(refused(listing_of(R"("a": "")"), "not a file's name"));
}

TEST_F(ShardedCheckpoint, LeavesOutATypeThatAndonLacks) {
  put("model/3.safetensors",
      safetensors(R"({"c":{"dtype":"C64","shape":[],"data_offsets":[0,8]}})", "12345678"));
  EXPECT_EQ(
      load_safetensors(index(listing_of(R"("a": "1.safetensors", "c": "3.safetensors")"))).size(),
      1U);
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(ShardedCheckpoint, AFaultIsNamed) {
  EXPECT_TRUE(refused("", "it is empty"));
  EXPECT_TRUE(refused("\xFF\xFE{", "UTF-16"));
  EXPECT_TRUE(refused(both.substr(0, 70), "not valid JSON"));
  EXPECT_TRUE(refused(R"({"model_type": "bert"})", "no 'weight_map'"));
  EXPECT_TRUE(refused(R"({"weight_map": []})", "must be an object"));
  EXPECT_TRUE(refused(std::string(1000, '['), "nests", ErrorKind::limit));
  EXPECT_TRUE(refused(listing_of(R"("a": {"file": "1.safetensors"})"), "as a string"));
  EXPECT_TRUE(refused(listing_of(R"("a": "1.safetensors", "a": "2")"), "listed in both"));
  EXPECT_TRUE(refused(listing_of(R"("c": "1.safetensors")"), "not in its shard"));
  EXPECT_TRUE(refused(listing_of(R"("a": "9.safetensors")"), "9.safetensors: can't read"));
  EXPECT_TRUE(refused(listing_of(R"("a": "model.safetensors.index.json")"), "not a .safetensors"));
}

}  // namespace
}  // namespace andon::test
