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

TEST(Edges, DecodingOfAnyShapeIsRight) {
  for_seeds(6, [](RandomCase& drawn) {
    drawn.trial.options.threads = 5;
    const Size queries = drawn.random.integer(1, 8);
    const Size keys = drawn.size(900) + 300;
    const std::int64_t depth = drawn.random.integer(1, 70);
    const Value q = drawn.matrices(queries, depth, f32) * 4;
    const Value k = drawn.matrices(keys, depth, f32);
    drawn.check(attention(q, k, drawn.matrices(keys, drawn.random.integer(1, 140), f32)));
  });
}

TEST(Edges, MatvecsOfAnyShapeAndLayoutAreRight) {
  for_seeds(8, [](RandomCase& drawn) {
    const std::int64_t depth = drawn.random.integer(16, 700);
    Value row = drawn.trial.input({1, depth});
    if (drawn.random.chance(0.5)) row = softmax(row) * 20;
    const auto product = [&](std::int64_t columns) {
      const Tensor data = random_tensor(drawn.random.pick({f32, f16, bf16}), {columns, depth},
                                        drawn.random.integer(0, 999));
      const bool by_columns = drawn.random.chance(0.4);
      const Tensor matrix = by_columns ? data.view({columns, depth}, {1, columns}) : data;
      return matmul(row, transpose(cast(drawn.trial.given(matrix), f32)));
    };
    const std::int64_t columns = drawn.random.integer(16, 400);
    drawn.trial.check(product(drawn.random.integer(16, 90)), 1e-4);
    const Value first = product(columns);
    drawn.check(first - product(columns));
  });
}

TEST(Edges, ScattersOfAnyShapeAreRight) {
  for_seeds(8, [](RandomCase& drawn) {
    const std::int64_t targets = drawn.random.integer(1, 400);
    const Size sources = drawn.size(700);
    const Size rows = drawn.size(70);
    const Value x = drawn.matrices(targets, rows, f32);
    const Size index_rows = drawn.random.chance(0.5) ? rows : 1;
    const Value indices = drawn.trial.input({2, sources, index_rows}, i32, 0, targets - 1.0);
    const Value values = drawn.matrices(sources, rows, f32);
    drawn.check(drawn.random.chance(0.5) ? scatter(x, indices, values, 1)
                                         : scatter_add(x, indices, values, 1));
  });
}

TEST(Edges, SortsOfAnyShapeAreRight) {
  for_seeds(8, [](RandomCase& drawn) {
    const std::int64_t length = drawn.random.integer(1, drawn.random.pick({20, 600, 30000}));
    const double range = drawn.random.pick({2.0, 1e3, 2e9});
    const Value x = drawn.trial.input({drawn.random.integer(1, 2), length},
                                      drawn.random.pick({f32, i32, i64}), -range, range);
    const std::int64_t most = drawn.random.chance(0.5) ? length : length / 50 + 1;
    const bool descending = drawn.random.chance(0.5);
    drawn.check(argsort(x, 1, descending, drawn.random.integer(1, most)));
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
