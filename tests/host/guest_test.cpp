// Andon leaves the state of its host's process as it found it, and doesn't depend on that state.
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "andon/andon.hpp"
#include "tests/host/encoder.hpp"
#include "tests/host/process.hpp"
#include "tests/support/environment.hpp"
#include "tests/support/trial.hpp"

namespace andon::test {
namespace {

#if defined(__x86_64__)
constexpr unsigned kDefaultControl = 0x1f80;
constexpr unsigned kFlushToZero = 0x8040;
unsigned control_bits() { return _mm_getcsr() & ~0x3fU; }
void set_control_bits(unsigned bits) { _mm_setcsr(bits); }
#else
constexpr unsigned kDefaultControl = 0;
constexpr unsigned kFlushToZero = 1U << 24;
unsigned control_bits() { return __builtin_aarch64_get_fpcr(); }
void set_control_bits(unsigned bits) { __builtin_aarch64_set_fpcr(bits); }
#endif

/// Flushes subnormal numbers, rounds upward and traps, until the end of the scope.
class UnusualArithmetic {
 public:
  UnusualArithmetic() {
    std::fegetenv(&before_);
    std::feclearexcept(FE_ALL_EXCEPT);
    set_control_bits(control_bits() | kFlushToZero);
    std::fesetround(FE_UPWARD);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
  }
  ~UnusualArithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

class Guest : public OnPath {};
ANDON_ON_PATHS(Guest, one_path_a_backend());

TEST_P(Guest, FloatingPointControlBitsAreUnchangedAndDoNotMatter) {
  EXPECT_EQ(control_bits(), kDefaultControl) << "after loading the library";
  Graph graph;
  const Value x = graph.input("x", f32, {300, 1000});
  graph.output("y", log(x) * (graph.scalar(1) / 3) + softmax(x));
  graph.output("tiny", x * 0x1p-130);
  Options options = path().options();
  options.threads = 3;
  const TensorMap healthy{{"x", random_tensor(f32, {300, 1000}, 1, 1, 2)}};
  const TensorMap negative{{"x", Tensor::full(f32, {300, 1000}, -1)}};

  const Outputs unusual = [&] {
    const UnusualArithmetic arithmetic;
    const unsigned chosen = control_bits();
    const Executable executable = compile(graph, options);
    EXPECT_EQ(control_bits(), chosen) << "after compiling";
    Outputs outputs = executable(healthy);
    EXPECT_EQ(control_bits(), chosen) << "after a run";
    EXPECT_TRUE(fails([&] { executable(negative); }, ErrorKind::guard));
    EXPECT_EQ(control_bits(), chosen) << "after a failed run";
    return outputs;
  }();
  for (const auto& [name, usual] : compile(graph, options)(healthy)) {
    EXPECT_TRUE(same_bits(unusual[name], usual)) << name;
  }
}

TEST(FloatingPointControlBits, DoNotChangeAGraphsNumbersOrATensorsConversions) {
  const auto numbers = [] {
    Graph graph = Graph::parse("constant c: f32[2] = [0.7, 1e-40]\ny = mul(c, 0.9)\noutput y");
    graph.output("z", graph.input("x", f32, {}) * 0.7 + 1e-40 + 1e300);
    return std::pair(graph.to_text(),
                     Outputs({{"full", Tensor::full(f32, {}, 0.7)},
                              {"integer", Tensor::from_integers({(1 << 24) + 1}, {}, f32)},
                              {"tiny", Tensor::from({0x1p-130F}, {}, bf16)}}));
  };
  const auto [text, tensors] = [&] {
    const UnusualArithmetic arithmetic;
    return numbers();
  }();
  const auto [usual_text, usual_tensors] = numbers();
  EXPECT_EQ(text, usual_text);
  for (const auto& [name, usual] : usual_tensors)
    EXPECT_TRUE(same_bits(tensors[name], usual)) << name;
}

TEST(SignalHandlers, AreUntouchedByCompilingRunningAndFailing) {
  // Earlier tests could have installed them already.
  if (!in_new_process()) return run_in_new_process();
  const auto before = signal_handlers();
  if (!kSanitized) {
    EXPECT_EQ(before[SIGSEGV - 1], SIG_DFL) << "after loading the library";
  }
  const ScopedEnvironment no_cache("ANDON_CACHE_DIR", "off");
  const Executable layer = compile(encoder(1, 100, 64, 2), {.device = "cpu", .threads = 2});
  layer({{"x", random_tensor(f32, {100, 64}, 1)}});
  EXPECT_TRUE(fails([&] { layer({{"x", Tensor::full(f32, {100, 64}, kNan)}}); }, ErrorKind::guard));
  EXPECT_EQ(signal_handlers(), before);
}

TEST(SignalHandlers, MayInterruptAnySystemCallAndReapChildren) {
  if (!in_new_process()) return run_in_new_process();
  static std::atomic<int> interruptions = 0;
  // Without SA_RESTART, as a profiler or a Python interpreter installs its own.
  struct sigaction counting{};
  counting.sa_handler = [](int) { ++interruptions; };
  ASSERT_EQ(sigaction(SIGALRM, &counting, nullptr), 0);
  ASSERT_NE(std::signal(SIGCHLD, SIG_IGN), SIG_ERR);
  const itimerval often{.it_interval = {0, 500}, .it_value = {0, 500}};
  ASSERT_EQ(setitimer(ITIMER_REAL, &often, nullptr), 0);

  const TemporaryFolder folder;
  const ScopedEnvironment cache("ANDON_CACHE_DIR", folder.path() + "/cache");
  const Graph graph = encoder(1, 100, 64, 2);
  save_npy(folder.path() + "/x.npy", random_tensor(f32, {100, 64}, 1));
  const TensorMap inputs{{"x", load_npy(folder.path() + "/x.npy")}};
  const Executable layer = compile(graph, {.device = "cpu", .threads = 3});
  const Tensor y = layer(inputs)["y"];
  dump(layer, inputs, folder.path() + "/dump");
  const itimerval never{};
  ASSERT_EQ(setitimer(ITIMER_REAL, &never, nullptr), 0);

  EXPECT_GT(interruptions, 0);
  EXPECT_TRUE(matches(y, reference_outputs(graph, inputs).at("y"), 1e-4));
  EXPECT_GT(cache_info().entries, 0);
  EXPECT_NE(folder.text_of(".html").find("cluster0"), std::string::npos) << "it has no drawing";
}

TEST(Signals, ThatTheHostWaitsForNeverGoToAWorker) {
  if (!in_new_process()) return run_in_new_process();
  const Executable layer = compile(encoder(1, 300, 64, 2), {.device = "cpu", .threads = 3});
  layer({{"x", random_tensor(f32, {300, 64}, 1)}});
  sigset_t awaited;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR1);
  ASSERT_EQ(pthread_sigmask(SIG_BLOCK, &awaited, nullptr), 0);
  kill(getpid(), SIGUSR1);  // This ends the process if any thread would take it.
  EXPECT_EQ(sigwaitinfo(&awaited, nullptr), SIGUSR1);
}

/// Graphs of different numbers have different kernels.
Executable numbered(int number, const Options& options) {
  Graph graph;
  graph.output("y", graph.input("x", f32, {8}) + (number + 0.5));
  Executable executable = compile(graph, options);
  EXPECT_EQ(executable({{"x", Tensor::full(f32, {8}, 0.5)}})["y"].at({7}), number + 1);
  return executable;
}

TEST(Release, FreesAnExecutablesCode) {
  const Options options{.device = "cpu"};
  numbered(0, options);
  const std::int64_t before = generated_code_bytes();
  std::vector<Executable> held;
  for (int number = 1; number <= 20; ++number) held.push_back(numbered(number, options));
  EXPECT_GT(generated_code_bytes(), before);
  held.clear();
  EXPECT_EQ(generated_code_bytes(), before);
}

/// The first half of the rounds may fill caches; the second half must add next to nothing.
void expect_memory_to_level_off(int rounds, const std::function<void(int)>& round) {
  for (int i = 0; i < rounds / 2; ++i) round(i);
  const std::int64_t halfway = resident_bytes();
  for (int i = rounds / 2; i < rounds; ++i) round(i);
  const std::int64_t growth = resident_bytes() - halfway;
  std::printf("%d KiB resident halfway, then %+d KiB\n", static_cast<int>(halfway >> 10),
              static_cast<int>(growth >> 10));
  EXPECT_LT(growth, 1 << 20);
}

class ResidentMemory : public OnPath {
  void SetUp() override {
    ANDON_FULL_ONLY();
    if (kSanitized) GTEST_SKIP() << "a sanitizer holds freed memory back";
    OnPath::SetUp();
  }

 protected:
  /// Lavapipe under the validation layers takes far longer over each.
  static int rounds(int on_cpu) { return path().is_vulkan() ? on_cpu / 10 : on_cpu; }
};
ANDON_ON_PATHS(ResidentMemory, one_path_a_backend());

TEST_P(ResidentMemory, LevelsOffOverAHundredThousandCalls) {
  Graph graph;
  const Value x = graph.input("x", f32, {"n", 8});
  graph.output("y", x - mean(softmax(x), 0));
  const Executable executable = compile(graph, path().options());
  const Tensor pool = random_tensor(f32, {600, 8}, 1);
  expect_memory_to_level_off(rounds(100'000), [&](int call) {
    executable({{"x", pool.view({call % 10 == 0 ? 1 + call / 10 % 400 : 5, 8})}});
  });
}

TEST_P(ResidentMemory, LevelsOffOverFiveThousandGraphs) {
  const ScopedEnvironment no_cache("ANDON_CACHE_DIR", "off");
  expect_memory_to_level_off(rounds(5000), [](int number) { numbered(number, path().options()); });
}

}  // namespace
}  // namespace andon::test
