#include "tests/cpu/scenarios.hpp"

#include "codegen/pipeline.hpp"
#include "engine/quantized_weights.hpp"
#include "runtime/quantized.hpp"
#include "tests/support/quantized.hpp"

namespace andon::test {
namespace {

/// One run for each list of values of the sizes `names`.
std::vector<SizeValues> runs(const std::vector<std::string>& names,
                             const std::vector<Dims>& values) {
  std::vector<SizeValues> all;
  for (const Dims& run : values) {
    SizeValues& sizes = all.emplace_back();
    for (std::size_t i = 0; i < names.size(); ++i) sizes[names[i]] = run[i];
  }
  return all;
}

void add_maps(std::vector<Scenario>& all) {
  all.push_back({"MapsOfEveryType",
                 [](Trial& t) {
                   const Value x = t.input({"m", "n"}, f32, -9, 9);
                   const Value half = t.input({"m", "n"}, f16);
                   t.check(cast(tanh(x) + cast(half, f32), bf16));
                   t.check(cast(erf(x) * t.input({"n"}), f16));
                   t.check(floor_div(cast(x, i32), t.input({"m", 1}, i32, -2, 2)));
                   t.check(logical_or(x > 0, t.input({"m", "n"}, boolean)));
                 },
                 runs({"m", "n"}, {{1, 1}, {3, 67}, {2, 9000}}),
                 {"vectors"}});
  all.push_back({"Transposes",
                 [](Trial& t) {
                   t.check(transpose(t.input({"m", "n"})));
                   t.check(transpose(t.input({2, 37, 3, 21}, f16), {2, 3, 0, 1}));
                   t.check(where(transpose(t.input({"m", "n"}, boolean)), t.input({"n", "m"}), 0));
                 },
                 runs({"m", "n"}, {{2, 3}, {67, 70}, {301, 67}, {259, 83}, {531, 35}}),
                 {"transposed", "streamed"}});
  all.push_back({"SmallSteps",
                 [](Trial& t) {
                   // With these lengths, the last vector's last lane is the input's last element,
                   // so any over-read leaves the input.
                   t.check(slice(t.input({2, 64}), 1, {}, {}, -1));
                   t.check(slice(t.input({2, 127}, f16), 1, {}, {}, 2));
                   t.check(slice(t.input({2, 190}, i64, -99, 99), 1, {}, {}, -3));
                   t.check(slice(t.input({2, 253}, boolean), 1, {}, {}, 4));
                   t.check(sum(slice(t.input({3, "n"}), 1, {}, {}, 2), 1));
                   t.check(concat({t.input({"n", 1}), t.input({"n", 1})}, 1));
                 },
                 runs({"n"}, {{3}, {131}})});
  all.push_back({"GathersAndConcats",
                 [](Trial& t) {
                   const Value x = t.input({9, "n"});
                   t.check(take(x, t.input({5}, i64, -9, 8), 0));
                   t.check(take(t.input({3, 40}), t.input({"n"}, i32, 0, 39), 1));
                   t.check(concat({x, slice(x, 1, {}, {}, -1) * 2}, 1));
                 },
                 runs({"n"}, {{3}, {45}})});
}

void add_rows(std::vector<Scenario>& all) {
  all.push_back({"Softmaxes",
                 [](Trial& t) { t.check(softmax(t.input({"m", "n"}, f32, -9, 9)) * 50); },
                 runs({"m", "n"}, {{19, 5}, {3, 300}, {2, 5000}, {1, 70001}}),
                 {"short rows", "one row", "split"}});
  all.push_back({"RowsOfConstantLength", [](Trial& t) {
                   t.check(log_softmax(t.input({21, 16}, f32, -9, 9)));
                   t.check(layer_norm(t.input({3, 7, 45}), t.weight({45}), t.weight({45})));
                   t.check(argmax(t.input({5, 333}), -1));
                 }});
  all.push_back({"RowsAlongAnOuterAxis",
                 [](Trial& t) {
                   t.check(softmax(t.input({"m", "n"}, f32, -9, 9), 0) * 50);
                   t.check(sum(t.input({"m", "n"}, i64, -99, 99), 0));
                 },
                 runs({"m", "n"}, {{3, 5}, {301, 150}, {9001, 19}}),
                 {"across", "split"}});
  all.push_back({"NanInEachPlaceOfAMax", [](Trial& t) {
                   // Row i and column i have their NaN at i, and the last of each has none.
                   const Value x = t.given(tabulate(f32, {76, 76}, [](std::int64_t i) {
                     return i % 77 == 0 && i / 77 < 75 ? kNan : static_cast<double>(i % 101);
                   }));
                   t.options.guard = GuardMode::off;
                   t.check(max(x, 1));
                   t.check(min(x, 0));
                 }});
  all.push_back({"QuotientsOfPadding", [](Trial& t) {
                   for (const int length : {2, 3, 15}) {
                     t.check(sum(t.input({5, length}) / t.input({5, length}, f32, 1, 2), 1));
                   }
                 }});
  all.push_back({"Scans",
                 [](Trial& t) {
                   t.check(cumsum(t.input({"m", "n"}), 1));
                   t.check(cumsum(t.input({"m", "n"}, i32, -9, 9), 0));
                 },
                 runs({"m", "n"}, {{2, 3}, {21, 301}})});
}

void add_products(std::vector<Scenario>& all) {
  const auto shapes =
      runs({"m", "n", "k"},
           {{1, 70, 1100}, {3, 9, 5}, {37, 2, 40}, {8, 5, 0}, {59, 83, 201}, {17, 300, 33}});
  all.push_back({"Products",
                 [](Trial& t) { t.check(matmul(t.input({"m", "k"}), t.input({"k", "n"}))); },
                 shapes,
                 {"by rows of B", "packed"}});
  all.push_back({"ProductsOfTransposes",
                 [](Trial& t) {
                   const Value b = cast(transpose(t.input({"n", "k"}, f16)), f32) * 2;
                   t.check(matmul(transpose(t.input({"k", "m"})), b));
                 },
                 shapes,
                 {"by dot products"}});
  all.push_back({"LinearLayers",
                 [](Trial& t) {
                   const Value w = transpose(t.weight({2, 75, 150}));
                   t.check(gelu(matmul(t.input({2, "m", 150}), w) + t.weight({75})));
                 },
                 runs({"m"}, {{1}, {7}, {50}}),
                 {"weights packed once"}});
  all.push_back({"ProductsOfConstantShape",
                 [](Trial& t) {
                   t.check(matmul(t.input({3, 14, 7}), t.input({3, 7, 16})));
                   t.check(matmul(t.input({16, 90}), transpose(t.input({98, 90}))));
                   t.check(matmul(t.input({6, 30001}), t.input({30001, 9})), 1e-4);
                   t.check(matmul(t.input({2, 150001}), t.input({150001, 1})), 1e-4);
                 },
                 {SizeValues{}},
                 {"unpacked", "transposed product", "unpacked, split K", "products, split K"}});
  all.push_back({"Bf16Products",
                 [](Trial& t) {
                   const GemmOptions wide{.dtype = f32};
                   t.check(matmul(t.input({"m", 1}, bf16), t.input({1, 45}, bf16), wide), 1e-4);
                   t.check(matmul(t.input({"m", 170}, bf16), t.input({170, 45}, bf16), wide), 1e-4);
                   t.check(matmul(t.input({"m", 171}, bf16), t.weight({171, 70}, bf16), wide),
                           1e-4);
                 },
                 runs({"m"}, {{23}})});
}

void add_attention(std::vector<Scenario>& all) {
  const auto lengths = runs({"q", "k"}, {{1, 530}, {3, 2}, {70, 101}, {9, 200}});
  all.push_back({"MaskedAttention",
                 [](Trial& t) {
                   t.check(attention(t.input({2, "q", 20}), t.input({2, "k", 20}),
                                     t.input({2, "k", 13}), t.input({"q", "k"}, boolean)));
                 },
                 lengths,
                 {"a few queries", "a query to a lane"}});
  all.push_back({"CausalAttention",
                 [](Trial& t) {
                   const AttentionOptions causal{.causal = true, .offset = Size("k") - Size("q")};
                   t.check(attention(t.input({4, "q", 32}, f16), t.input({2, "k", 32}, f16),
                                     t.input({2, "k", 32}, f16), causal));
                 },
                 lengths});
  all.push_back({"DecodingWithSplitKeys",
                 [](Trial& t) {
                   // With fewer keys, the mask leaves some parts empty.
                   const AttentionOptions causal{.causal = true, .offset = Size("k") - 1003};
                   t.check(attention(t.input({1, 7, 40}), t.input({1, "k", 40}),
                                     t.input({1, "k", 75}), causal));
                 },
                 runs({"k"}, {{1901}, {1012}}),
                 {"streaming the keys, split"}});
  // Prefetching the next task's Q loads an index, and the last task has no next one. Eight indices
  // fill a cache line, so an unreadable page follows them directly.
  all.push_back({"AttentionOfChosenQueries",
                 [](Trial& t) {
                   const Value queries = t.input({5, "q", 24});
                   const Value q = take(queries, t.input({8}, i64, 0, 4), 0);
                   const Value k = t.input({8, "k", 24});
                   t.check(attention(q, k, t.input({8, "k", 10})));
                 },
                 runs({"q", "k"}, {{70, 101}, {40, 3}})});
}

void add_matvecs(std::vector<Scenario>& all) {
  all.push_back({"MatvecsOfOneNormedRow",
                 [](Trial& t) {
                   const Value x =
                       layer_norm(t.input({1, 1043}), t.weight({1043}), t.weight({1043}));
                   const auto project = [&](std::int64_t columns, DType dtype) {
                     return matmul(x, transpose(cast(t.weight({columns, 1043}, dtype), f32)));
                   };
                   t.check(tanh(project(147, f16)) * project(147, bf16), 1e-4);
                   t.check(project(19, f32));
                 },
                 {SizeValues{}},
                 {"one row, by dot products"}});
  all.push_back({"MatvecOfAPlainRow",
                 [](Trial& t) { t.check(matmul(t.input({1, 37}), transpose(t.input({35, 37})))); },
                 {SizeValues{}},
                 {"one row, by dot products"}});
}

void add_scatters_and_sorts(std::vector<Scenario>& all) {
  all.push_back({"ScattersOfRows",
                 [](Trial& t) {
                   const Value indices = t.input({"s", 1}, i64, -200, 199);
                   t.check(scatter_add(t.input({200, "n"}), indices, t.input({"s", "n"}), 0));
                 },
                 runs({"s", "n"}, {{0, 5}, {7, 3}, {600, 131}}),
                 {"a vector at a time, across rows, targets split"}});
  all.push_back(
      {"ScattersOfElements",
       [](Trial& t) {
         t.check(scatter(t.input({301}, f16), t.input({"s"}, i32, 0, 300), t.input({"s"}, f16), 0));
         t.check(scatter_add(t.input({9, "s"}, i64, -9, 9), t.input({3, "s"}, i64, 0, 8),
                             t.input({3, "s"}, i64, -9, 9), 0));
       },
       runs({"s"}, {{2}, {7001}}),
       {"an element at a time, targets split", "an element at a time, across rows"}});
  all.push_back({"Sorts",
                 [](Trial& t) { t.check(argsort(t.input({"m", "n"}, i32, -999, 999))); },
                 runs({"m", "n"}, {{5, 3}, {3, 61}, {2, 301}, {1, 12301}}),
                 {"whole rows", "split by samples"}});
  all.push_back({"SelectionsOfTheFirstFew",
                 [](Trial& t) {
                   t.check(top_k(t.input({2, "n"}), 3));
                   t.check(argsort(t.input({"n"}, i64, -1e15, 1e15), 0, false, 90));
                 },
                 runs({"n"}, {{97}, {5003}}),
                 {"selecting"}});
}

void add_quantized(std::vector<Scenario>& all) {
  const auto products = [](Trial& t) {
    for (const char* format : {"q4_k", "q8_0"}) {
      const Value w = t.graph.weight(format, random_quantized(format, {37, 256}, 1));
      for (const int rows : {1, 9})
        t.check(matmul(t.given(random_byte_multiples({rows, 256}, rows)), transpose(w)));
    }
  };
  all.push_back({"QuantisedProducts", products});
  all.push_back({"IntegerDotProducts",
                 [=](Trial& t) {
                   t.options.precision = Precision::i8;
                   products(t);
                 },
                 {SizeValues{}},
                 {"integer dot"}});
}

}  // namespace

const std::vector<Scenario>& scenarios() {
  static const std::vector<Scenario> all = [] {
    std::vector<Scenario> list;
    add_maps(list);
    add_rows(list);
    add_products(list);
    add_attention(list);
    add_matvecs(list);
    add_scatters_and_sorts(list);
    add_quantized(list);
    return list;
  }();
  return all;
}

Target with_small_caches(Target target) {
  target.cpu.l1_bytes = 4 << 10;
  target.cpu.l2_bytes = 16 << 10;
  target.cpu.l3_bytes = 64 << 10;
  return target;
}

CpuTrial::CpuTrial() : Trial(Path{"cpu_host", "cpu", ""}) { options.threads = 3; }

codegen::SizedPlan schedule_trial(const Trial& trial, const Target& target,
                                  const SizeValues& sizes) {
  ir::Graph prepared = codegen::prepare_graph(
      engine::with_packed_layouts(*ir::GraphAccess::graph(trial.graph), target), trial.options);
  return codegen::size_plan(
      std::make_shared<const ir::Plan>(codegen::make_plan(std::move(prepared))), target,
      {sizes, trial.options.threads, trial.options.tiling});
}

TensorMap weights_for(const ir::Plan& plan, const Trial& trial) {
  TensorMap weights = trial.graph.weight_values();
  for (const ir::Node& node : plan.graph.nodes) {
    if (node.kind != ir::NodeKind::weight || !node.packed) continue;
    weights[node.name] = runtime::repack(weights.at(node.name), *node.packed, /*device=*/-1, 1);
  }
  return weights;
}

}  // namespace andon::test
