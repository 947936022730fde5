#include <cstdint>

#include "andon/files.hpp"
#include "support/strings.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return cat('"', name, R"(":{"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)",
             offsets, '}');
}

class Safetensors : public WithFiles {
 protected:
  TensorMap load(std::string_view entries, std::string_view data) {
    return load_safetensors(put("w.safetensors", safetensors(cat('{', entries, '}'), data)));
  }
  testing::AssertionResult refused(std::string_view entries, std::string_view data,
                                   const std::string& reason, ErrorKind kind = ErrorKind::input) {
    return fails([&] { load(entries, data); }, kind, {"w.safetensors: ", reason});
  }
  const std::string four = raw<float>({1, 2, 3, 4});
};

TEST_F(Safetensors, EveryTypeShapeAndNameReadsBack) {
  TensorMap tensors;
  for (const DType dtype : {f32, f16, bf16, i32, i64, boolean}) {
    for (const Dims& shape : {Dims{}, Dims{0, 2}, Dims{3, 5}}) {
      tensors[cat("größe \"\\\n/", dtype, shape)] =
          random_tensor(dtype, shape, tensors.size(), -9, 9);
    }
  }
  save_safetensors(path("w.safetensors"), tensors);
  const TensorMap loaded = load_safetensors(path("w.safetensors"));
  ASSERT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors)
    EXPECT_TRUE(same_bits(loaded.at(name), tensor)) << name;
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Safetensors, TensorsAreMappedAndOutliveTheirFile) {
  save_safetensors(path("w.safetensors"), {{"a", Tensor::from({1, 2}, {2})}});
  const Tensor tensor = load_safetensors(path("w.safetensors")).at("a");
  EXPECT_NE(contents("/proc/self/maps").find(path("w.safetensors")), std::string::npos);
  save_safetensors(path("w.safetensors"), {});
  EXPECT_TRUE(matches(tensor, Tensor::from({1, 2}, {2})));
  EXPECT_TRUE(load_safetensors(path("w.safetensors")).empty());
}

TEST_F(Safetensors, DataMayLieAtAnyAlignment) {
  for (std::size_t padding = 0; padding < 8; ++padding) {
    const Tensor tensor =
        load(entry("a", "F32", "[4]", "[0,16]") + std::string(padding, ' '), four)["a"];
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % 4, 0);
    EXPECT_TRUE(matches(tensor, Tensor::from({1, 2, 3, 4}, {4})));
  }
}

TEST_F(Safetensors, MetadataAndTensorsOfOtherTypesDoNotGetInTheWay) {
  const TensorMap tensors =
      load(cat(R"("__metadata__":{"format":"pt","shape":{"dtype":[1,null]}},)",
               entry("a", "F32", "[2,2]", "[1,17]"), ',', entry("mask", "F8_E5M2", "[1]", "[0,1]"),
               ',', entry("scale", "F64", "[]", "[17,25]")),
           cat('\x01', four, raw<double>({0.5})));
  EXPECT_EQ(tensors.size(), 2);
  EXPECT_TRUE(matches(tensors.at("a"), Tensor::from({1, 2, 3, 4}, {2, 2})));
  EXPECT_TRUE(matches(tensors.at("scale"), Tensor::from({0.5}, {})));
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_TRUE(warnings[1].ends_with("'mask' (F8_E5M2)")) << warnings[1];
}

TEST_F(Safetensors, ADamagedEntryIsRefusedByName) {
  EXPECT_TRUE(
      refused(entry("w", "F32", "[8,8]", "[0,16]"), four, "tensor 'w': F32[8, 8] takes 256"));
  EXPECT_TRUE(refused(entry("w", "F32", "[4]", "[16,0]"), four, "tensor 'w': its offsets"));
  EXPECT_TRUE(refused(entry("w", "F32", "[4]", "[0,16]"), four.substr(1), "'w': the file is cut"));
  for (const char* shape : {"[-4]", "[4.0]", "4", "[[4]]", "[\"4\"]", "[18446744073709551615]"}) {
    EXPECT_TRUE(refused(entry("w", "F32", shape, "[0,16]"), four, "tensor 'w'")) << shape;
  }
  EXPECT_TRUE(refused(entry("w", "F32", "[4]", "[16]"), four, "tensor 'w'"));
  EXPECT_TRUE(refused(R"("w":{"dtype":"F32"})", four, "tensor 'w'"));
  EXPECT_TRUE(refused(R"("w":3)", four, "tensor 'w'"));
  const std::string first = entry("v", "F32", "[2]", "[0,8]") + ",";
  EXPECT_TRUE(refused(first + entry("w", "F32", "[2]", "[4,12]"), four, "'w': its bytes overlap"));
  EXPECT_TRUE(refused(first + entry("v", "F32", "[2]", "[8,16]"), four, "'v': it is listed twice"));
  EXPECT_TRUE(refused("oops", four, "not JSON"));
}

TEST_F(Safetensors, AFileCutAnywhereIsRefused) {
  const std::string whole = safetensors(cat('{', entry("w", "F32", "[4]", "[0,16]"), '}'), four);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(fails([&] { load_safetensors(put("cut", whole.substr(0, size))); },
                      ErrorKind::input, {size <= 8 ? "not a .safetensors file" : "cut short"}));
  }
}

TEST_F(Safetensors, LimitsAreCheckedBeforeAnythingIsAllocated) {
  const auto limit = ErrorKind::limit;
  EXPECT_TRUE(refused(entry("w", "F32", "[4294967296,4294967296]", "[0,0]"), "", "'w'", limit));
  EXPECT_TRUE(refused("\"__metadata__\":" + std::string(100'000, '['), "", "nests", limit));
  EXPECT_TRUE(
      fails([&] { load_safetensors(put("big", raw({UINT64_MAX}) + "{}")); }, limit, {"header"}));
}

}  // namespace
}  // namespace andon::test
