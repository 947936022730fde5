// The parts of the CPU benchmark that need native code: the core's ceilings, oneDNN's matmul, and
// Andon called from C++. tools/bench/cpu_peers.py loads it with ctypes.
#include <oneapi/dnnl/dnnl.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>

#include "andon/andon.hpp"

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
constexpr std::int64_t kLanes = kVectorBytes / 4;
// NOLINTNEXTLINE(modernize-use-using): GCC ignores these attributes on an alias.
typedef float Vector __attribute__((vector_size(kVectorBytes), aligned(4), may_alias));

template <typename T>
using Owned = std::unique_ptr<T, dnnl_status_t (*)(T*)>;

struct Matmul {
  Owned<dnnl_engine> engine{nullptr, dnnl_engine_destroy};
  Owned<dnnl_stream> stream{nullptr, dnnl_stream_destroy};
  Owned<dnnl_primitive> primitive{nullptr, dnnl_primitive_destroy};
  std::vector<Owned<dnnl_memory>> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

/// Calls a oneDNN constructor, and owns what it makes.
template <typename T, typename Create, typename... Arguments>
Owned<T> make(dnnl_status_t (*destroy)(T*), Create create, Arguments... arguments) {
  T* made = nullptr;
  return {create(&made, arguments...) == dnnl_success ? made : nullptr, destroy};
}

}  // namespace

extern "C" {

/// Runs independent multiply-adds, and gives the floating-point operations done.
double multiply_adds(std::int64_t rounds) {
  constexpr int kChains = 12;
  const volatile float seed = 1e-9F;
  const Vector step = Vector{} + seed;
  Vector sums[kChains];  // NOLINT(*-avoid-c-arrays): a template would drop the attributes.
  for (int i = 0; i < kChains; ++i) sums[i] = step * static_cast<float>(i);
  for (std::int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * step + step;
  }
  float total = 0;
#pragma GCC unroll 12
  for (const Vector& sum : sums) total += sum[0] * sum[1];
  return total >= 0 ? 2.0 * kChains * kLanes * static_cast<double>(rounds) : 0;
}

float read_floats(const float* data, std::int64_t count) {
  const auto* vectors = reinterpret_cast<const Vector*>(data);
  Vector even{};
  Vector odd{};
  for (std::int64_t i = 0; i + 8 <= count / kLanes; i += 8) {
    // A page ahead, since the hardware's prefetcher stops at each page's end.
    for (int byte = 0; byte < 8 * kVectorBytes; byte += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(vectors + i) + 4096 + byte, 0, 2);
    }
    even += (vectors[i] + vectors[i + 1]) + (vectors[i + 2] + vectors[i + 3]);
    odd += (vectors[i + 4] + vectors[i + 5]) + (vectors[i + 6] + vectors[i + 7]);
  }
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += even[lane] + odd[lane];
  return total;
}

void copy_by_library(float* to, const float* from, std::int64_t count) {
  std::memcpy(to, from, count * sizeof(float));
}

void copy_by_vectors(float* to, const float* from, std::int64_t count) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count / kLanes; ++i) {
    reinterpret_cast<Vector*>(to)[i] = reinterpret_cast<const Vector*>(from)[i];
  }
}

/// c = a * b over `batch` dense f32 matrices. Null when oneDNN refuses.
void* onednn_matmul(std::int64_t batch, std::int64_t m, std::int64_t n, std::int64_t k,
                    bool b_by_rows, void* a, void* b, void* c) {
  auto matmul = std::make_unique<Matmul>();
  matmul->engine = make(dnnl_engine_destroy, dnnl_engine_create, dnnl_cpu, 0);
  dnnl_engine_t engine = matmul->engine.get();
  matmul->stream = make(dnnl_stream_destroy, dnnl_stream_create, engine, dnnl_stream_default_flags);
  const auto bind = [&](int role, std::int64_t rows, std::int64_t columns, bool swapped,
                        void* data) {
    const std::array<dnnl_dim_t, 3> dims{batch, rows, columns};
    auto layout = make(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_tag, 3, dims.data(),
                       dnnl_f32, swapped ? dnnl_acb : dnnl_abc);
    matmul->memories.push_back(
        make(dnnl_memory_destroy, dnnl_memory_create, layout.get(), engine, data));
    matmul->arguments.push_back({role, matmul->memories.back().get()});
    return layout;
  };
  const auto a_layout = bind(DNNL_ARG_SRC, m, k, false, a);
  const auto b_layout = bind(DNNL_ARG_WEIGHTS, k, n, b_by_rows, b);
  const auto c_layout = bind(DNNL_ARG_DST, m, n, false, c);
  const auto description =
      make(dnnl_primitive_desc_destroy, dnnl_matmul_primitive_desc_create, engine, a_layout.get(),
           b_layout.get(), nullptr, c_layout.get(), nullptr);
  matmul->primitive = make(dnnl_primitive_destroy, dnnl_primitive_create, description.get());
  return matmul->primitive ? matmul.release() : nullptr;
}

void onednn_run(void* handle) {
  const auto& matmul = *static_cast<const Matmul*>(handle);
  dnnl_primitive_execute(matmul.primitive.get(), matmul.stream.get(),
                         static_cast<int>(matmul.arguments.size()), matmul.arguments.data());
  dnnl_stream_wait(matmul.stream.get());
}

void onednn_free(void* handle) { delete static_cast<Matmul*>(handle); }

/// Major, minor and patch.
const dnnl_version_t* onednn_version() { return dnnl_version(); }

/// The seconds of one guarded call of 2x + 1 on 16 elements, or -1 when its result is wrong.
double tiny_call_seconds() {
  andon::Graph graph;
  graph.output("y", graph.input("x", andon::f32, {16}) * 2 + 1);
  const andon::Executable executable = andon::compile(graph, {.device = "cpu", .threads = 1});
  const std::array inputs{andon::Tensor::full(andon::f32, {16}, 3)};
  std::array outputs{andon::Tensor::full(andon::f32, {16}, 0)};
  constexpr int kCalls = 2000;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < 200; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) executable.run(inputs, outputs);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return outputs[0].to_floats() == std::vector<float>(16, 7) ? best.count() / kCalls : -1;
}
}
