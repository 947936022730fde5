// Each rewrite rule, on seeded shapes and values: it fires, and it changes no result.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "andon/ops.hpp"
#include "codegen/passes/passes.hpp"
#include "engine/reference/interpreter.hpp"
#include "support/strings.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

/// f32[a, b, c] inputs, and the same in other types.
struct Given {
  Graph& g;
  Random& random;
  Value x, y, half, integers, flag;
  std::int64_t a, b, c;
  Value numbers(const Dims& shape) const {
    return g.constant(random_tensor(f32, shape, random.bits()));
  }
};

struct Rule {
  const char* name;
  /// The primitives that remain after simplification, without the leaves.
  const char* remaining;
  std::function<Value(const Given&)> build;
};

const std::vector<Rule>& rules() {
  using G = const Given&;
  static const std::vector<Rule> all{
      {"ReshapesCompose", "reshape", [](G v) { return reshape(reshape(v.x, {-1}), {v.a, -1}); }},
      {"RedundantReshapeGoes", "", [](G v) { return reshape(reshape(v.x, {-1}), v.x.shape()); }},
      {"PermutationsCompose", "transpose",
       [](G v) { return transpose(transpose(v.x, {1, 2, 0}), {1, 0, 2}); }},
      {"RedundantPermutationGoes", "", [](G v) { return transpose(transpose(v.x)); }},
      {"MovingUnitAxesIsAReshape", "reshape",
       [](G v) { return transpose(reshape(v.x, {v.a, 1, -1}), {1, 0, 2}); }},
      {"BroadcastsCompose", "reshape broadcast_to",
       [](G v) {
         return broadcast_to(broadcast_to(reshape(v.x, {1, -1, 1}), {2, v.a * v.b * v.c, 1}),
                             {2, v.a * v.b * v.c, 3});
       }},
      {"SlicesCompose", "slice",
       [](G v) { return slice(slice(v.x, 1, -2, {}, -1), 1, 1, {}, v.random.integer(1, 3)); }},
      {"WholeSliceGoes", "", [](G v) { return slice(v.x, 2, 0, 100); }},
      {"AViewOfOneRepeatedElementIsABroadcast", "sum broadcast_to",
       [](G v) { return slice(transpose(broadcast_to(sum(v.x), {4, 5, 6})), 1, 2); }},
      {"MapsRunBeforeABroadcast", "sum exp broadcast_to",
       [](G v) { return exp(broadcast_to(sum(v.x, 1, keepdims), v.x.shape())); }},
      {"EqualNodesMerge", "exp add", [](G v) { return exp(v.x) + exp(v.x); }},
      {"DeadNodesGo", "neg", [](G v) { return softmax(v.y), -v.x; }},
      {"TimesOneGoes", "", [](G v) { return 1 * v.x * 1; }},
      {"IntegerPlusZeroGoes", "", [](G v) { return v.integers + 0; }},
      {"FloatPlusZeroStays", "broadcast_to add", [](G v) { return v.x + 0; }},
      {"DivisionByAPowerOfTwoMultiplies", "broadcast_to mul",
       [](G v) { return v.x / v.random.pick({-4.0, 0.125, 64.0}); }},
      {"OtherDivisionStays", "broadcast_to div", [](G v) { return v.x / 3; }},
      {"SmallPowersMultiply", "mul mul add", [](G v) { return pow(v.x, 2) + pow(pow(v.x, 1), 3); }},
      {"PowerMinusOneDivides", "broadcast_to div", [](G v) { return pow(v.x, -1); }},
      {"NegationsCancel", "where",
       [](G v) { return where(logical_not(logical_not(v.flag)), neg(neg(v.x)), v.y); }},
      {"RedundantLogicGoes", "", [](G v) { return logical_or(0, logical_and(v.flag, 1)); }},
      {"AKnownConditionSelects", "", [](G v) { return where(v.random.integer(0, 1), v.x, v.y); }},
      {"AWideningCastIsPassedOver", "cast", [](G v) { return cast(cast(v.half, f32), bf16); }},
      {"ARoundTripThroughAWiderTypeGoes", "", [](G v) { return cast(cast(v.integers, i64), i32); }},
      {"ANarrowingCastStays", "cast cast", [](G v) { return cast(cast(v.x, f16), f32); }},
      {"RoundingTwiceRoundsOnce", "cast", [](G v) { return cast(cast(v.x, f16), f16); }},
      {"EmptyPartsLeaveAConcat", "", [](G v) { return concat({slice(v.y, 1, 0, 0), v.x}, 1); }},
      {"NothingIsComputedForNoElements", "broadcast_to",
       [](G v) { return slice(exp(v.x), 0, 0, 0); }},
      {"AnEmptySumIsZero", "broadcast_to", [](G v) { return sum(slice(v.x, 1, 0, 0), 1); }},
      {"AnEmptyAllIsTrue", "broadcast_to",
       [](G v) { return andon::all(slice(v.flag, 1, 0, 0), 1); }},
      {"AnEmptyProductIsZero", "broadcast_to",
       [](G v) { return matmul(slice(v.x, 2, 0, 0), transpose(slice(v.y, 2, 0, 0))); }},
      {"UnitAxesNeedNoReduction", "reshape",
       [](G v) { return cumsum(max(reshape(v.x, {-1, 1}), 1, keepdims), 1); }},
      {"ConstantMapsFold", "", [](G v) { return tanh(v.numbers({v.a, v.b}) * v.numbers({v.b})); }},
      {"ConstantViewsFold", "",
       [](G v) { return reshape(slice(transpose(v.numbers({v.a, v.b})), 1, {}, {}, -2), {-1}); }},
      {"ConstantReductionsFold", "",
       [](G v) { return max(sum(v.numbers({v.a, v.b, v.c}), 1), 0); }},
      {"AFaultInConstantsIsLeftForTheGuards", "log", [](G v) { return log(v.g.scalar(-1)); }},
      {"AMasksInfinityFolds", "", [](G v) { return cast(-v.g.scalar(kInf), f16); }},
  };
  return all;
}

Tensor interpreted(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  const ir::Node& node = graph[graph.outputs[0].node];
  Dims shape;
  for (const Size& size : node.shape) shape.push_back(size.value());
  const std::vector<Tensor> outputs{Tensor::empty(node.dtype, shape)};
  engine::interpret(graph, {}, inputs, {}, outputs);
  return outputs[0];
}

class Rewrite : public testing::TestWithParam<int> {};

TEST_P(Rewrite, FiresAndKeepsTheResult) {
  const Rule& rule = rules()[GetParam()];
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const Dims shape{random.integer(2, 5), random.integer(4, 7), random.integer(2, 5)};
    Graph graph;
    std::vector<Tensor> inputs;
    const auto input = [&](DType dtype) {
      inputs.push_back(random_tensor(dtype, shape, random.bits(), -9, 9));
      if (is_float(dtype) && seed % 2 == 1) {
        std::vector<float> values = inputs.back().to_floats();
        for (const float special : {kNan, kInf, -kInf, -0.0F}) {
          values[random.bits() % values.size()] = special;
        }
        inputs.back() = Tensor::from(values, shape, dtype);
      }
      return graph.input(cat('x', inputs.size()), dtype, {shape[0], shape[1], shape[2]});
    };
    graph.output("y", rule.build({graph, random, input(f32), input(f32), input(f16), input(i32),
                                  input(boolean), shape[0], shape[1], shape[2]}));

    const ir::Graph& before = *ir::GraphAccess::graph(graph);
    const ir::Graph after = codegen::simplify(before, true);
    std::string left;
    for (const ir::Node& node : after.nodes) {
      if (!ir::is_leaf(node.kind)) left += cat(left.empty() ? "" : " ", primitive_name(node));
    }
    ASSERT_EQ(left, rule.remaining) << seed;
    ASSERT_TRUE(matches(interpreted(after, inputs), interpreted(before, inputs), 1e-6)) << seed;
  }
}

INSTANTIATE_TEST_SUITE_P(, Rewrite, testing::Range(0, static_cast<int>(rules().size())),
                         [](const auto& rule) { return rules()[rule.param].name; });

}  // namespace
}  // namespace andon::test
