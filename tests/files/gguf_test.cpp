// tests/python/quantized has the files that the `gguf` package writes. These are built by hand.
#include "andon/gguf.hpp"

#include "andon/files.hpp"
#include "andon/quantize.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/quantized.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

class Gguf : public WithFiles {
 protected:
  GgufFile load(std::string_view bytes) { return load_gguf(put("m.gguf", bytes)); }
  testing::AssertionResult refused(std::string_view bytes, const std::string& reason,
                                   ErrorKind kind = ErrorKind::input) {
    return fails([&] { load(bytes); }, kind, {"m.gguf: ", reason});
  }
  const std::string data = std::string(128, '\0');
};

TEST_F(Gguf, ValuesAndTensorsAreFoundByName) {
  const GgufFile file = load(varied_gguf());
  EXPECT_EQ(file.value("general.alignment").as_integer(), 32);
  EXPECT_EQ(file.value("real").as_real(), 0.5);
  EXPECT_EQ(file.value("words").as_array().at(0).as_string(), "a");
  EXPECT_EQ(file.tensor("plain").shape(), (Dims{2, 3}));
  EXPECT_EQ(file.tensor("q6_k").quantization(), "q6_k");
  EXPECT_TRUE(fails([&] { file.value("word"); }, ErrorKind::input, {"m.gguf", "'words'"}));
  EXPECT_TRUE(fails([&] { file.value("real").as_string(); }, ErrorKind::input, {"a real number"}));
}

TEST_F(Gguf, AFormatThatAndonLacksIsNamedWithItsTensors) {
  const GgufFile file = load(varied_gguf());
  EXPECT_TRUE(fails([&] { file.tensor("rare"); }, ErrorKind::input, {"'rare'", "iq4_nl"}));
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_NE(warnings[0].find("iq4_nl: 'rare'"), std::string::npos) << warnings[0];
  EXPECT_EQ(load(gguf({}, {gguf_entry("new", {7}, 999, 0)}, data)).unsupported.at("new"),
            "type 999");
}

TEST_F(Gguf, TensorsAreMappedAndOutliveTheirFile) {
  const Tensor tensor = load(varied_gguf()).tensor("q4_0");
  EXPECT_NE(contents("/proc/self/maps").find(path("m.gguf")), std::string::npos);
  EXPECT_EQ(blocks_of(tensor).back(), std::byte{0x21});
}

TEST_F(Gguf, AFileThatIsCutAnywhereIsRefused) {
  const std::string whole = varied_gguf();
  for (std::size_t length = 4; length < whole.size(); ++length)
    ASSERT_TRUE(refused(whole.substr(0, length), "cut short")) << length;
  EXPECT_TRUE(refused(whole.substr(0, whole.size() - 1), "tensor 'q6_k'"));
}

TEST_F(Gguf, AnotherKindOfFileIsNamed) {
  EXPECT_TRUE(refused("", "not a GGUF file"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\n", "LFS"));
  EXPECT_TRUE(refused("GGUF" + raw<std::uint32_t>({1}) + data, "version 1"));
  EXPECT_TRUE(refused("GGUF" + raw<std::uint32_t>({3}, true) + data, "big-endian"));
}

TEST_F(Gguf, ADamagedEntryIsNamed) {
  const std::string first = gguf_entry("a", {16}, 0, 0);
  const auto with = [&](const std::string& second) { return gguf({}, {first, second}, data); };
  EXPECT_TRUE(refused(with(gguf_entry("a", {1}, 0, 64)), "tensor 'a': it is listed twice"));
  EXPECT_TRUE(refused(with(gguf_entry("b", {1}, 0, 32)), "tensor 'b': its bytes overlap"));
  EXPECT_TRUE(refused(with(gguf_entry("b", {1}, 0, 68)), "tensor 'b': its offset, 68,"));
  EXPECT_TRUE(refused(with(gguf_entry("b", {-1}, 0, 64)), "tensor 'b': a size is negative"));
  EXPECT_TRUE(refused(with(gguf_entry("b", {32, 2}, 2, 64)), "tensor 'b': q4_0 has blocks of 32"));
  EXPECT_TRUE(refused(with(gguf_entry("\xFF", {1}, 0, 64)), "tensor number 2: its name"));
  EXPECT_TRUE(refused(gguf({gguf_key("k", 13, "")}, {}, ""), "key 'k': its type is 13"));
  EXPECT_TRUE(refused(gguf({gguf_key("general.alignment", 4, raw({0}))}, {}, ""), "alignment"));
}

TEST_F(Gguf, EachLimitIsStated) {
  const std::string start = "GGUF" + raw<std::uint32_t>({3});
  const auto past = [&](std::string_view bytes, const std::string& reason) {
    return refused(bytes, reason, ErrorKind::limit);
  };
  EXPECT_TRUE(past(start + raw<std::uint64_t>({1'000'001, 0}), "limit of 1000000"));
  EXPECT_TRUE(past(start + raw<std::uint64_t>({0, 10'000'001}), "limit of 10000000"));
  EXPECT_TRUE(past(gguf({}, {gguf_entry("a", Dims(99, 1), 0, 0)}, data), "a rank of 99"));
  EXPECT_TRUE(past(gguf({}, {gguf_entry("a", Dims(2, 1LL << 40), 0, 0)}, data), "tensor 'a'"));
  std::string nested;
  for (int i = 0; i < 1000; ++i) nested += raw<std::uint32_t>({9}) + raw<std::uint64_t>({1});
  EXPECT_TRUE(past(gguf({gguf_key("k", 9, nested)}, {}, ""), "arrays nest"));
}

TEST_F(Gguf, ItsQuantisedTensorsSurviveASafetensorsFile) {
  for (const std::string& format : tested_formats()) {
    const Tensor saved = random_quantized(format, {2, 3, 256}, 1);
    save_safetensors(path("w.safetensors"), {{"w", saved}});
    const Tensor loaded = load_safetensors(path("w.safetensors")).at("w");
    EXPECT_EQ(loaded.quantization(), format);
    EXPECT_TRUE(same_bits(loaded.astype(f32), saved.astype(f32))) << format;
  }
}

}  // namespace
}  // namespace andon::test
