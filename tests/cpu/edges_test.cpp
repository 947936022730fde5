// Random shapes. Constant sizes decide which loops, tails and edge tiles are emitted at all, so
// each seed draws new sizes, and with them the layouts, the vector width, the caches and the
// threads.
#include "support/strings.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

class RandomCase {
 public:
  explicit RandomCase(std::uint64_t seed) : random(seed) {
    Target target = find_target("host");
    target.cpu.vector_bytes = random.pick({16, 32, 32, 64});
    target.cpu.vector_registers = random.pick({16, 32});
    target.cpu.bf16_dot = random.chance(0.5);
    trial.target = random.chance(0.7) ? with_small_caches(target) : target;
    trial.options.threads = random.pick({1, 2, 5});
  }

  /// A random size, which is often tiny, often a multiple of 16, and sometimes named.
  Size size(std::int64_t most) {
    std::int64_t value = random.integer(1, random.chance(0.4) ? 18 : most);
    if (random.chance(0.2)) value = (value + 15) / 16 * 16;
    if (random.chance(0.8)) return value;
    const std::string name = cat("n", sizes.size());
    sizes[name] = value;
    return {name};
  }

  /// A batch of matrices, stored by rows or by columns.
  Value matrices(const Size& rows, const Size& columns, DType dtype, bool may_be_weight = false) {
    const bool transposed = random.chance(0.4);
    const Shape shape = transposed ? Shape{2, columns, rows} : Shape{2, rows, columns};
    const auto stored = [&] {
      if (!may_be_weight || !rows.is_constant() || !columns.is_constant() || random.chance(0.6)) {
        return trial.input(shape, dtype);
      }
      return trial.weight({2, shape[1].evaluate({}), shape[2].evaluate({})}, dtype);
    }();
    return transposed ? transpose(stored) : stored;
  }

  void check(const Value& result) {
    trial.check(random.chance(0.3) ? transpose(result) : result,
                std::max(1e-4, usual_tolerance(result.dtype())));
    trial.run(sizes);
  }

  Random random;
  CpuTrial trial;
  SizeValues sizes;
};

void for_seeds(int count, const std::function<void(RandomCase&)>& body) {
  for (int seed = 0; seed < (full_run() ? 4 * count : count); ++seed) {
    SCOPED_TRACE(cat("seed ", seed));
    RandomCase drawn(seed);
    body(drawn);
  }
}

TEST(Edges, ProductsOfAnyShapeAreRight) {
  for_seeds(50, [](RandomCase& drawn) {
    const Size m = drawn.size(110);
    const Size n = drawn.size(140);
    const Size k = drawn.size(200);
    const DType dtype = drawn.random.pick({f32, f32, f32, f16, bf16});
    const Value a = drawn.matrices(m, k, dtype, true);
    const Value product = matmul(a, drawn.matrices(k, n, dtype, true), {.dtype = f32});
    drawn.check(drawn.random.chance(0.3) ? product + drawn.matrices(m, n, f32) : product);
  });
}

TEST(Edges, AttentionOfAnyShapeIsRight) {
  for_seeds(12, [](RandomCase& drawn) {
    const Size queries = drawn.size(140);
    const Size keys = drawn.size(120);
    const std::int64_t depth = drawn.random.integer(1, 40);
    const Value q = drawn.matrices(queries, depth, f32);
    const Value k = drawn.matrices(keys, depth, f32);
    const Value v = drawn.matrices(keys, drawn.random.integer(1, 40), f32);
    AttentionOptions options{.causal = drawn.random.chance(0.5)};
    if (options.causal) options.offset = drawn.random.integer(-20, 60);
    drawn.check(drawn.random.chance(0.5)
                    ? attention(q, k, v, options)
                    : attention(q, k, v, drawn.matrices(queries, keys, f32), options));
  });
}

TEST(Edges, RowProgramsOfAnyShapeAreRight) {
  for_seeds(25, [](RandomCase& drawn) {
    const Size rows = drawn.size(70);
    const Value x = drawn.matrices(rows, drawn.size(700), drawn.random.pick({f32, f32, f16}));
    const int axis = drawn.random.pick({1, 2, 2});
    switch (drawn.random.integer(0, 3)) {
      case 0: return drawn.check(softmax(x, axis) * 20);
      case 1: return drawn.check(log_softmax(x, axis));
      case 2: return drawn.check(x - mean(tanh(x), axis, keepdims));
      default: return drawn.check(max(x, axis) + sum(x, axis));
    }
  });
}

}  // namespace
}  // namespace andon::test
