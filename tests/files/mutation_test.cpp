// Seeded damage to good files. tests/fuzz checks the same properties with coverage to guide it.
#include <functional>

#include "support/names.hpp"
#include "tests/files/properties.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

using Strings = std::vector<std::string>;

void mutate(std::string& bytes, const Strings& words, Random& random) {
  const auto up_to = [&](std::size_t most) { return random.bits() % (most + 1); };
  const std::size_t at = up_to(bytes.size());
  const std::string word = random.pick(words);
  switch (random.integer(0, 5)) {
    case 0: bytes.replace(at, 1, 1, static_cast<char>(random.bits())); break;
    case 1: bytes.erase(at, up_to(8)); break;
    case 2: bytes.insert(at, word); break;
    case 3: bytes.replace(at, word.size(), word); break;
    case 4: bytes.insert(at, bytes.substr(up_to(bytes.size()), 30)); break;
    default:
      if (const std::size_t digit = bytes.find_first_of("0123456789", at); digit < bytes.size()) {
        bytes[digit] = static_cast<char>('0' + up_to(9));
      }
  }
}

class Mutations : public WithFiles {
 protected:
  static void expect_holds(const std::function<bool(std::string_view)>& check, const Strings& seeds,
                           const Strings& words, int rounds) {
    for (const std::string& seed : seeds) ASSERT_TRUE(check(seed)) << seed;
    if (full_run()) rounds *= 10;
    Random random(11);
    int accepted = 0;
    for (int round = 0; round < rounds; ++round) {
      std::string bytes = random.pick(seeds);
      for (std::int64_t count = random.integer(1, 3); count > 0; --count)
        mutate(bytes, words, random);
      ASSERT_NO_THROW(accepted += check(bytes) ? 1 : 0) << in_quotes(bytes);
    }
    // Both sides of the parser were reached.
    EXPECT_GT(accepted, rounds / 100);
    EXPECT_LT(accepted, rounds * 9 / 10);
  }
};

TEST_F(Mutations, TextIsRefusedWithItsPlaceOrReadsBack) {
  const std::string all = contents("tests/files/data/version1.andon");
  expect_holds(check_text, {all, Graph::parse(all).to_text()},
               {"x", "rows", "-1", "0", "9223372036854775807", "1e999", "nan", "\"", "(", ")", "[]",
                ",", "\n", "@same", "i64", "bool", "softmax(x)", " + rows", "\xE2\x80"},
               3000);
}

TEST_F(Mutations, ASizeIsRefusedOrReadsBack) {
  expect_holds(
      check_size, {"past + 1", "max(a - 2, 0) * (b // 4) - min(a, \"c d\")", "-3 * n // 2"},
      {"a", "+", "-", "*", "//", "0", "(", ")", "min(", "9223372036854775807", "\""}, 10'000);
}

TEST_F(Mutations, AnNpyFileIsRefusedByNameOrGivesASoundTensor) {
  const std::string data = raw<std::int64_t>({1, -2, 3, 4, 5, 1LL << 31});
  expect_holds(check_npy,
               {npy("<f4", "(3, 4)", data), npy(">i8", "(2, 3)", data, true),
                npy("<f8", "(6,)", data), npy("|b1", "()", "\x02"), npy("<u2", "(0, 9)", "")},
               {"f2", "i1", "u8", ">", "-1", "4294967296", "True", "(", ",", "'", "\xFF\xFF"},
               5000);
}

TEST_F(Mutations, ASafetensorsFileIsRefusedByNameOrGivesSoundTensors) {
  const std::string json = R"({"__metadata__":{"a":"b"},)"
                           R"("m":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]},)"
                           R"("w":{"dtype":"F32","shape":[2,2],"data_offsets":[3,19]},)"
                           R"("d":{"dtype":"F64","shape":[],"data_offsets":[19,27]}})";
  expect_holds(check_safetensors, {safetensors(json, std::string(27, '\x01'))},
               {"I64", "F16", "-1", "1e9", "null", "[", "{", "}", "\"w\"", "\\u0000", "\xFF"},
               10'000);
}

TEST_F(Mutations, AGgufFileIsRefusedByNameOrGivesSoundTensors) {
  expect_holds(check_gguf, {varied_gguf()},
               {raw<std::int64_t>({-1}), raw<std::int64_t>({0}), raw<std::int64_t>({1LL << 62}),
                raw<std::int64_t>({256}), "\x01", "\x09", "\x0c", "\x1c", "\xFF"},
               10'000);
}

}  // namespace
}  // namespace andon::test
