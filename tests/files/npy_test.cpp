#include <cstdint>

#include "andon/files.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

using Floats = std::vector<float>;

class Npy : public WithFiles {
 protected:
  Tensor load(std::string_view bytes, std::optional<DType> wanted = {}) {
    return load_npy(put("a.npy", bytes), wanted);
  }
  testing::AssertionResult refused(std::string_view bytes, const std::string& reason,
                                   std::optional<DType> wanted = {},
                                   ErrorKind kind = ErrorKind::input) {
    return fails([&] { load(bytes, wanted); }, kind, {"a.npy: ", reason});
  }
  const std::string three = raw<float>({1, 2, 3});
};

TEST_F(Npy, IsWrittenAsNumpyWritesIt) {
  save_npy(path("a.npy"), Tensor::from({1, 2, 3}, {3}));
  std::string dict = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }";
  dict.resize(117, ' ');
  EXPECT_EQ(contents(path("a.npy")), npy_with_header(dict, three));
}

TEST_F(Npy, EveryTypeAndShapeReadsBack) {
  std::uint64_t seed = 0;
  for (const DType dtype : {f32, f16, bf16, i32, i64, boolean}) {
    for (const Dims& shape : {Dims{}, Dims{0}, Dims{5}, Dims{2, 0, 3}, Dims{3, 1, 7}}) {
      const Tensor tensor = random_tensor(dtype, shape, ++seed, -100, 100);
      save_npy(path("a.npy"), tensor);
      EXPECT_TRUE(same_bits(load_npy(path("a.npy"), dtype), tensor));
    }
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Npy, AStridedTensorIsSavedInRowMajorOrder) {
  save_npy(path("a.npy"), Tensor::from({1, 2, 3, 4}, {4}).view({2, 2}, {1, 2}));
  EXPECT_EQ(load_npy(path("a.npy")).to_floats(), (Floats{1, 3, 2, 4}));
}

TEST_F(Npy, EveryVersionAndSpellingOfTheHeaderReads) {
  for (const char* dict : {"{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }",
                           R"({"shape":(3),"descr":"=f4","fortran_order":True})",
                           "{u'descr': u'f4', u'fortran_order': False, u'shape': (3L,)}   "}) {
    for (const int version : {1, 2, 3}) {
      EXPECT_EQ(load(npy_with_header(dict, three, version)).to_floats(), (Floats{1, 2, 3})) << dict;
    }
  }
  EXPECT_TRUE(refused(npy_with_header("{}", "", 4), "version 4"));
}

TEST_F(Npy, FortranOrderReadsAsTheSameArray) {
  const Tensor tensor = load(npy("<f4", "(2, 1, 3)", raw<float>({1, 4, 2, 5, 3, 6}), true));
  EXPECT_TRUE(matches(tensor, Tensor::from({1, 2, 3, 4, 5, 6}, {2, 1, 3})));
}

TEST_F(Npy, BigEndianReadsAsTheSameArray) {
  EXPECT_EQ(load(npy(">f4", "(3,)", raw<float>({1, 2, 3}, true))).to_floats(), (Floats{1, 2, 3}));
  EXPECT_EQ(load(npy(">f2", "(1,)", raw<std::uint16_t>({0xC000}, true))).at({0}), -2);
  EXPECT_EQ(load(npy(">i4", "(2,)", raw<int>({-7, 258}, true))).to_integers(), (Dims{-7, 258}));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Npy, NumpysDefaultTypesAreNarrowedWithAWarning) {
  const std::string doubles = npy("<f8", "(4,)", raw<double>({1, 2, 3, -kInf}));
  for (const DType dtype : {f32, f16, bf16}) {
    EXPECT_TRUE(matches(load(doubles, dtype), Tensor::from({1, 2, 3, -kInf}, {4}, dtype)));
  }
  const std::string longs = npy("<i8", "(2,)", raw<std::int64_t>({INT32_MIN, INT32_MAX}));
  EXPECT_TRUE(matches(load(longs, i32), Tensor::from_integers({INT32_MIN, INT32_MAX}, {2}, i32)));
  ASSERT_EQ(warnings.size(), 4);
  EXPECT_EQ(warnings[0], path("a.npy") + ": float64 was converted to f32");
}

TEST_F(Npy, OtherIntegersKeepTheirValues) {
  EXPECT_EQ(load(npy("|u1", "(2,)", "\x01\xFF"), i64).to_integers(), (Dims{1, 255}));
  EXPECT_EQ(load(npy("|i1", "(2,)", "\x01\xFF")).to_integers(), (Dims{1, -1}));
  EXPECT_EQ(load(npy("<u4", "(1,)", raw({4'000'000'000U}))).to_integers(), (Dims{4'000'000'000}));
}

TEST_F(Npy, AValueThatDoesNotFitIsRefused) {
  EXPECT_TRUE(refused(npy("<f8", "(2,)", raw<double>({1, 1e39})), "1e+39 does not fit in f32"));
  EXPECT_TRUE(refused(npy("<f8", "()", raw<double>({70000})), "70000 does not fit in f16", f16));
  EXPECT_TRUE(refused(npy("<i8", "()", raw<std::int64_t>({2147483648})), "2147483648", i32));
  EXPECT_TRUE(refused(npy("<u8", "()", raw({UINT64_MAX})), "18446744073709551615"));
}

TEST_F(Npy, ATypeThatCannotServeIsNamed) {
  EXPECT_TRUE(refused(npy("<c8", "(1,)", raw<float>({1, 2})), "complex64"));
  EXPECT_TRUE(refused(npy("|O", "(1,)", "pickled"), "object"));
  EXPECT_TRUE(refused(npy("<U3", "(1,)", three), "string"));
  EXPECT_TRUE(refused(npy("<M8[ns]", "(1,)", three), "datetime64"));
  EXPECT_TRUE(refused(npy_with_header("{'descr': [('a', '<f4')]}", ""), "structured"));
  EXPECT_TRUE(refused(npy("<f4", "(3,)", three), "float32, and i32 is needed", i32));
}

TEST_F(Npy, AFileCutAnywhereIsRefused) {
  const std::string whole = npy("<f4", "(3,)", three);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refused(whole.substr(0, size), size < 6 ? "not a .npy file" : "cut short")) << size;
  }
}

TEST_F(Npy, AFileWhoseLineEndsWereConvertedIsRefused) {
  std::string bytes = npy("<f4", "(3,)", three);
  bytes.insert(bytes.find('\n'), "\r");
  EXPECT_TRUE(refused(bytes, "line ends"));
}

TEST_F(Npy, AnotherKindOfFileIsRecognised) {
  EXPECT_TRUE(refused("PK\x03\x04 and more", ".npz"));
  EXPECT_TRUE(refused("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  EXPECT_TRUE(
      fails([&] { load_npy(path("none.npy")); }, ErrorKind::input, {"none.npy", "No such"}));
  EXPECT_TRUE(fails([&] { load_npy(folder.path()); }, ErrorKind::input, {"directory"}));
}

TEST_F(Npy, LimitsAreCheckedBeforeAnythingIsAllocated) {
  EXPECT_TRUE(refused(npy("<f4", "(1000000, 1000000)", three), "cut short"));
  EXPECT_TRUE(refused(npy("<f4", "(4294967296, 4294967296)", ""), "limit", {}, ErrorKind::limit));
  EXPECT_TRUE(refused(npy("<f4", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)", three), "rank of 17", {},
                      ErrorKind::limit));
  EXPECT_TRUE(refused(std::string("\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF", 12), "header", {},
                      ErrorKind::limit));
}

}  // namespace
}  // namespace andon::test
