// Constant sizes decide which loops, tails and tiles are generated at all, so each seed draws new
// ones, with the layouts, the vector width, the caches and the threads.
#include "ir/strings.hpp"
#include "tests/cpu/scenarios.hpp"
#include "tests/support/environment.hpp"

namespace andon::test {
namespace {

class Draw {
 public:
  explicit Draw(std::uint64_t seed) : random(seed) {
    Target target = find_target("host");
    target.cpu.vector_bytes = random.pick({16, 32, 32, 64});
    target.cpu.vector_registers = random.pick({16, 32});
    target.cpu.bf16_dot = random.chance(0.5);
    trial.target = random.chance(0.7) ? with_small_caches(target) : target;
    trial.options.threads = random.pick({1, 2, 5});
  }

  /// Often tiny, often a multiple of 16, and now and then named.
  Size size(std::int64_t most) {
    std::int64_t value = random.integer(1, random.chance(0.4) ? 18 : most);
    if (random.chance(0.2)) value = (value + 15) / 16 * 16;
    if (random.chance(0.8)) return value;
    const std::string name = ir::cat("n", sizes.size());
    sizes[name] = value;
    return {name};
  }

  /// A batch of matrices, stored either way.
  Value matrices(const Size& rows, const Size& columns, DType dtype, bool may_be_weight = false) {
    const bool turned = random.chance(0.4);
    const Shape shape = turned ? Shape{2, columns, rows} : Shape{2, rows, columns};
    const auto stored = [&] {
      if (!may_be_weight || !rows.is_constant() || !columns.is_constant() || random.chance(0.6)) {
        return trial.input(shape, dtype);
      }
      return trial.weight({2, shape[1].evaluate({}), shape[2].evaluate({})}, dtype);
    }();
    return turned ? transpose(stored) : stored;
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

void for_seeds(int count, const std::function<void(Draw&)>& body) {
  for (int seed = 0; seed < (full_run() ? 4 * count : count); ++seed) {
    SCOPED_TRACE(ir::cat("seed ", seed));
    Draw draw(seed);
    body(draw);
  }
}

TEST(Edges, ProductsOfAnyShapeAreRight) {
  for_seeds(50, [](Draw& draw) {
    const Size m = draw.size(110);
    const Size n = draw.size(140);
    const Size k = draw.size(200);
    const DType dtype = draw.random.pick({f32, f32, f32, f16, bf16});
    const Value a = draw.matrices(m, k, dtype, true);
    const Value product = matmul(a, draw.matrices(k, n, dtype, true), {.dtype = f32});
    draw.check(draw.random.chance(0.3) ? product + draw.matrices(m, n, f32) : product);
  });
}

TEST(Edges, AttentionOfAnyShapeIsRight) {
  for_seeds(12, [](Draw& draw) {
    const Size queries = draw.size(140);
    const Size keys = draw.size(120);
    const std::int64_t depth = draw.random.integer(1, 40);
    const Value q = draw.matrices(queries, depth, f32);
    const Value k = draw.matrices(keys, depth, f32);
    const Value v = draw.matrices(keys, draw.random.integer(1, 40), f32);
    AttentionOptions options{.causal = draw.random.chance(0.5)};
    if (options.causal) options.offset = draw.random.integer(-20, 60);
    draw.check(draw.random.chance(0.5)
                   ? attention(q, k, v, options)
                   : attention(q, k, v, draw.matrices(queries, keys, f32), options));
  });
}

TEST(Edges, RowProgramsOfAnyShapeAreRight) {
  for_seeds(25, [](Draw& draw) {
    const Size rows = draw.size(70);
    const Value x = draw.matrices(rows, draw.size(700), draw.random.pick({f32, f32, f16}));
    const int axis = draw.random.pick({1, 2, 2});
    switch (draw.random.integer(0, 3)) {
      case 0: return draw.check(softmax(x, axis) * 20);
      case 1: return draw.check(log_softmax(x, axis));
      case 2: return draw.check(x - mean(tanh(x), axis, keepdims));
      default: return draw.check(max(x, axis) + sum(x, axis));
    }
  });
}

}  // namespace
}  // namespace andon::test
