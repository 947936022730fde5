#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <set>
#include <thread>

#include "andon/files.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

using Writing = WithFiles;

TEST_F(Writing, AReaderSeesTheOldFileOrTheWholeNewOne) {
  const auto version = [](int i) { return Tensor::full(f32, {20'000}, i); };
  save_npy(path("a.npy"), version(0));
  std::atomic<bool> done = false;
  const std::jthread writer([&] {
    for (int i = 1; i <= 100; ++i) save_npy(path("a.npy"), version(i));
    done = true;
  });
  while (!done) {
    const Tensor seen = load_npy(path("a.npy"));
    ASSERT_EQ(seen.at({0}), seen.at({19'999}));
  }
}

TEST_F(Writing, AFailedWriteLeavesTheOldFileAndNothingElse) {
  if (!in_new_process()) return run_in_new_process();
  put("a.npy", "old");
  const rlimit small{4096, 4096};
  ASSERT_NE(std::signal(SIGXFSZ, SIG_IGN), SIG_ERR);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  EXPECT_TRUE(fails([&] { save_npy(path("a.npy"), Tensor::full(f32, {4096}, 1)); },
                    ErrorKind::system, {"a.npy: can't write: File too large"}));
  EXPECT_EQ(contents(path("a.npy")), "old");
  EXPECT_EQ(listing(folder.path()).size(), 1);
}

TEST_F(Writing, APrivateFileStaysPrivate) {
  ASSERT_EQ(chmod(put("a.npy", "old").c_str(), 0600), 0);
  save_npy(path("a.npy"), Tensor::full(f32, {}, 1));
  struct stat status{};
  ASSERT_EQ(stat(path("a.npy").c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777U, 0600);
}

TEST_F(Writing, ALinkIsReplacedAndNotFollowed) {
  ASSERT_EQ(symlink(put("other", "kept").c_str(), path("a.npy").c_str()), 0);
  save_npy(path("a.npy"), Tensor::full(f32, {}, 1));
  EXPECT_EQ(contents(path("other")), "kept");
}

TEST_F(Writing, OrdinaryNamesAreTheirOwnFileNames) {
  for (const char* name : {"y", "last_hidden_state", "present.0.key", "logits:0", "größe 2"}) {
    EXPECT_EQ(safe_file_name(name), name);
  }
  EXPECT_EQ(safe_file_name("../a/b"), "%2E.%2Fa%2Fb");
}

TEST_F(Writing, EveryNameGetsAFileOfItsOwnInsideTheFolder) {
  const std::vector<std::string> parts{".", "..", "/",    "%",    "%2F",
                                       "a", "é",  "\xFF", {'\0'}, std::string(190, 'x')};
  Random random(1);
  std::set<std::string> names;
  while (names.size() < 300) {
    std::string name;
    for (std::int64_t count = random.integer(0, 4); count > 0; --count) name += random.pick(parts);
    names.insert(name);
    put(safe_file_name(name) + ".safetensors", "");
  }
  EXPECT_EQ(listing(folder.path()).size(), names.size());
}

}  // namespace
}  // namespace andon::test
