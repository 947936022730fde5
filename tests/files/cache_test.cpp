#include "andon/cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "andon/executable.hpp"
#include "engine/code_cache.hpp"
#include "support/disk_cache.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"
#include "tests/files/samples.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

unsigned mode_of(const std::string& path) {
  struct stat status{};
  EXPECT_EQ(stat(path.c_str(), &status), 0) << path;
  return status.st_mode & 0777U;
}

void make_old(const std::string& path, std::time_t seconds) {
  const timespec then{.tv_sec = std::time(nullptr) - seconds, .tv_nsec = 0};
  ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), std::array{then, then}.data(), 0), 0);
}

class Cache : public WithFiles {
 protected:
  std::vector<std::string> entries() const {
    std::vector<std::string> paths = listing(directory);
    std::erase_if(paths, [](const std::string& path) { return !path.ends_with(".kernel"); });
    return paths;
  }

  // Kernels still come out right, and the user hears of it once.
  void expect_one_warning(const std::string& reason) {
    for (const char* key : {"a", "b", "a"}) {
      EXPECT_EQ(engine::cached_kernel(key, [] { return "code"; }), "code");
    }
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_NE(warnings[0].find(reason), std::string::npos) << warnings[0];
  }

  const std::string directory = path("nested/cache");
  const ScopedEnvironment variable{"ANDON_CACHE_DIR", directory};
};

class CacheInHome : public Cache {
  const ScopedEnvironment no_folder_{"ANDON_CACHE_DIR", std::nullopt};
  const ScopedEnvironment no_base_{"XDG_CACHE_HOME", std::nullopt};
};

TEST_F(Cache, AKernelIsCompiledAndCountedOnce) {
  const std::int64_t before = statistics().kernels_compiled;
  const std::string key("a\0b", 3);
  EXPECT_EQ(engine::cached_kernel(key, [] { return "first"; }), "first");
  EXPECT_EQ(engine::cached_kernel(key, [] { return "second"; }), "first");
  EXPECT_EQ(engine::cached_kernel("a", [] { return ""; }), "");
  EXPECT_EQ(cache_load("a"), "");
  EXPECT_EQ(statistics().kernels_compiled - before, 2);
  EXPECT_EQ(cache_info().entries, 2);
}

TEST_F(Cache, AnyDamageMakesAnEntryAMiss) {
  cache_store("key", "some machine code");
  const std::string entry = entries().at(0);
  const std::string whole = contents(entry);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    write_file(entry, whole.substr(0, at));
    EXPECT_FALSE(cache_load("key")) << at;
    std::string flipped = whole;
    flipped[at] ^= 1;
    write_file(entry, flipped);
    EXPECT_FALSE(cache_load("key")) << at;
  }
  EXPECT_EQ(engine::cached_kernel("key", [] { return "rebuilt"; }), "rebuilt");
  EXPECT_EQ(cache_load("key"), "rebuilt");
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Cache, AnEntryUnderAnotherKeysNameIsAMiss) {
  cache_store("a", "1");
  cache_store("b", "2");
  const std::vector<std::string> paths = entries();
  ASSERT_EQ(rename(paths.at(0).c_str(), paths.at(1).c_str()), 0);
  EXPECT_FALSE(cache_load("a"));
  EXPECT_FALSE(cache_load("b"));
}

TEST_F(Cache, IsPrivateToItsUser) {
  const mode_t mask = umask(0);
  cache_store("key", "code");
  umask(mask);
  EXPECT_EQ(mode_of(directory), 0700);
  for (const std::string& file : listing(directory)) EXPECT_EQ(mode_of(file), 0600);
}

TEST_F(Cache, WhatOthersCanWriteIsNotTrusted) {
  cache_store("a", "planted");
  ASSERT_EQ(chmod(entries().at(0).c_str(), 0666), 0);
  EXPECT_FALSE(cache_load("a"));
  cache_store("a", "planted");
  for (const mode_t mode : {0770, 0707}) {
    ASSERT_EQ(chmod(directory.c_str(), mode), 0);
    expect_one_warning("others can write");
  }
  EXPECT_EQ(entries().size(), 1);
  EXPECT_NE(cache_info().unusable, "");
}

TEST_F(Cache, StaysUnderItsCapAndKeepsWhatWasUsedLast) {
  const ScopedEnvironment cap("ANDON_CACHE_SIZE", "256K");
  const std::string code(7000, 'x');
  cache_store("favourite", code);
  for (int i = 0; i < 100; ++i) {
    for (const std::string& entry : entries()) make_old(entry, 60);  // File times are coarse.
    ASSERT_TRUE(cache_load("favourite")) << i;
    cache_store(cat(i), code);
    ASSERT_TRUE(cache_load(cat(i)));
    ASSERT_LE(cache_info().bytes, 256 * 1024);
  }
  EXPECT_GT(cache_info().bytes, 128 * 1024);
  cache_store("larger than the cap", std::string(300'000, 'x'));
  EXPECT_FALSE(cache_load("larger than the cap"));
  EXPECT_TRUE(cache_load("favourite"));
}

TEST_F(Cache, WhatAKilledProcessLeftIsSweptAway) {
  make_directories(directory, 0700);
  const std::string abandoned = put(cat("nested/cache/", kTemporaryPrefix, "1"), "half");
  const std::string fresh = put(cat("nested/cache/", kTemporaryPrefix, "2"), "half");
  make_old(abandoned, 86'400);
  cache_store("key", "code");
  EXPECT_NE(access(abandoned.c_str(), F_OK), 0);
  EXPECT_EQ(access(fresh.c_str(), F_OK), 0);
}

TEST_F(Cache, ClearingRemovesOnlyItsOwnFiles) {
  clear_cache();
  EXPECT_TRUE(listing(folder.path()).empty());
  cache_store("key", "code");
  const std::string theirs = put("nested/cache/notes.kernel", "mine");
  clear_cache();
  EXPECT_EQ(listing(directory), std::vector{theirs});
  EXPECT_EQ(cache_info().entries, 0);
}

TEST_F(Cache, CanBeTurnedOffWithNoWarning) {
  const ScopedEnvironment off("ANDON_CACHE_DIR", "off");
  cache_store("key", "code");
  EXPECT_FALSE(cache_load("key"));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Cache, AFolderThatCannotBeMadeCostsOneWarning) {
  put("nested", "a file");
  expect_one_warning("Not a directory");
}

TEST_F(Cache, AMisspeltCapCostsOneWarning) {
  const ScopedEnvironment cap("ANDON_CACHE_SIZE", "lots");
  expect_one_warning("ANDON_CACHE_SIZE is 'lots'");
}

TEST_F(CacheInHome, LiesWhereOtherCachesDo) {
  const ScopedEnvironment home("HOME", folder.path());
  EXPECT_EQ(cache_info().directory, path(".cache/andon"));
  const ScopedEnvironment base("XDG_CACHE_HOME", path("base"));
  EXPECT_EQ(cache_info().directory, path("base/andon"));
}

TEST_F(CacheInHome, AnUnsetHomeCostsOneWarning) {
  const ScopedEnvironment home("HOME", std::nullopt);
  expect_one_warning("HOME is not set");
}

TEST_F(CacheInHome, AMissingHomeCostsOneWarningAndIsNotCreated) {
  const ScopedEnvironment home("HOME", path("gone"));
  expect_one_warning("HOME does not exist");
  EXPECT_TRUE(listing(folder.path()).empty());
}

TEST_F(CacheInHome, AReadOnlyHomeCostsOneWarning) {
  const ScopedEnvironment home("HOME", folder.path());
  ASSERT_EQ(chmod(folder.path().c_str(), 0555), 0);
  const bool root = geteuid() == 0;  // For whom nothing is read-only.
  if (root) {
    ASSERT_EQ(seteuid(65534), 0);
  }
  expect_one_warning("Permission denied");
  if (root) {
    ASSERT_EQ(seteuid(0), 0);
  }
}

}  // namespace
}  // namespace andon::test
