// Emits the shader of a matvec kernel. Two files of shaders/matvec/ are templates, which are added
// once for each stage and for each segment.
#include <bit>

#include "codegen/vulkan/emit/prefetch.hpp"
#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/thread_groups.hpp"
#include "codegen/vulkan/schedule/access.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

class MatvecWriter {
 public:
  MatvecWriter(const ShaderContext& context, const MatvecCode& code)
      : kernel_(context.kernel),
        body_(std::get<ir::MatvecBody>(kernel_.body)),
        code_(code),
        writer_(context) {}

  Shader write() {
    if (code_.shuffle_span > 1) writer_.use_subgroups();
    writer_.define("COLUMN_AXIS", kColumnAxis);
    writer_.define("K_AXIS", kDepthAxis);
    writer_.define("DEPTH", writer_.dim(kernel_.extents[kDepthAxis]));
    writer_.define("GROUP_SIZE", code_.group_size);
    writer_.define("LANES", code_.lanes);
    writer_.define("CHUNKS", code_.chunks);
    writer_.define("BLOCKS", code_.blocks);
    writer_.define("SHUFFLE_SPAN", code_.shuffle_span);
    writer_.define("MOST_SUMS", code_.most_sums);
    writer_.flag("SHUFFLES", code_.shuffle_span > 1);
    writer_.flag("ONE_BLOCK", code_.blocks == 1);
    writer_.flag("K_EDGES", code_.blocks * code_.chunks * code_.group_size * code_.lanes !=
                                kernel_.extents[kDepthAxis].value);
    writer_.file("shaders/matvec/threads.glsl");
    write_row();
    writer_.flag("HAS_BYTES", code_.byte_operand != ir::ByteOperand::none);
    writer_.flag("ROUNDS_ROW", code_.byte_operand == ir::ByteOperand::rounded);
    if (code_.byte_operand != ir::ByteOperand::none) {
      writer_.file("shaders/matvec/bytes.glsl", {{"Smallest", cat(ir::kSmallestRoundedBlock)}});
    }

    std::string branches;
    std::int64_t first = 0;
    for (std::size_t i = 0; i < body_.segments.size(); ++i) {
      write_segment(i);
      const std::int64_t end = first + code_.segments[i].workgroups;
      branches += cat(i == 0 ? "" : "\n  else ",
                      i + 1 < body_.segments.size() ? cat("if (workgroup < ", end, ") ") : "",
                      "run_segment", i, "(workgroup", i == 0 ? "" : cat(" - ", first), ");");
      first = end;
    }
    writer_.file("shaders/matvec/matvec.comp", {{"Segments", branches}});
    return writer_.finish({}, code_.threads);
  }

 private:
  static constexpr int kColumnAxis = 0;
  static constexpr int kDepthAxis = 1;

  void write_row() {
    std::vector<ir::ExprId> roots{body_.a.value};
    for (const ir::Stage& stage : body_.stages) roots.push_back(stage.hook.value);
    const Prefetch row(writer_, "row", roots, kDepthAxis, code_.lanes, code_.chunks);
    writer_.file("shaders/matvec/row.glsl");
    std::string calls;
    for (std::size_t i = 0; i < body_.stages.size(); ++i) {
      const ir::Stage& stage = body_.stages[i];
      const ir::Type type = kernel_.expr[stage.hook.value].type;
      write_row_hook(row, cat("stage_terms", i), stage.hook);
      writer_.file("shaders/matvec/stage.glsl", {{"S", cat(i)},
                                                 {"T", cat(glsl_type(type))},
                                                 {"REDUCTION", cat(ir::to_string(stage.reduction))},
                                                 {"COMBINE", combiner_of(stage.reduction, type)},
                                                 {"IDENTITY", identity_of(stage.reduction, type)},
                                                 {"SHUFFLED", cat(shuffle_of(type))}});
      calls += cat("  run_stage", i, "();\n");
    }
    writer_.text(cat("void run_stages() {\n", calls, "}"));
    write_row_hook(row, "row_values", body_.a);
  }

  /// Adds `void name(Position at, int slot, out T run[LANES])`. Every group computes the row, so
  /// only the first runs the hook's effects.
  void write_row_hook(const Prefetch& row, const std::string& name, const ir::Hook& hook) {
    Function function{.name = name + "_hook", .axis = kDepthAxis, .lanes = code_.lanes};
    std::string results;
    for (const ir::ExprId id : ir::needed(kernel_.expr, hook)) {
      if (kernel_.expr[id].form != ir::Form::result) continue;
      function.inputs.push_back(writer_.value(id, /*per_lane=*/false));
      results += cat(", stage_result", kernel_.expr[id].slot);
    }
    std::string effects;
    if (!hook.effects.empty()) {
      Function only_effects = function;
      only_effects.name = name + "_effects";
      only_effects.effects = hook.effects;
      effects = cat("if (workgroup == 0 && group == 0) {\n",
                    indented(row.use(only_effects, results, "")), "}\n");
    }
    function.outputs = {writer_.value(hook.value)};
    const std::string statements = row.use(function, results, ", run") + effects;
    writer_.text(cat("void ", name, "(Position at, int slot, out ",
                     glsl_type(kernel_.expr[hook.value].type), " run[LANES]) {\n",
                     indented(statements), "}"));
  }

  /// Adds `fetch_b<number>`, and the functions that add a run's products to one column's sums.
  void write_products(std::size_t number) {
    const std::vector<ir::MatvecBody::Product>& products = body_.segments[number].products;
    std::vector<ir::ExprId> values;
    for (const ir::MatvecBody::Product& product : products) {
      const ir::ExprId weight = ir::quantized_operand(kernel_, product.b, kDepthAxis);
      values.push_back(weight != ir::kNoExpr ? weight : product.b.value);
    }
    const Prefetch b(writer_, cat('b', number), values, kDepthAxis, code_.lanes,
                     code_.chunks * code_.segments[number].columns_each);

    Function matrices{.name = cat("b", number, "_hook")};
    std::string runs;
    std::string declarations;
    std::string of_floats;
    std::string of_bytes;
    for (std::size_t i = 0; i < products.size(); ++i) {
      if (code_.byte_operand != ir::ByteOperand::none &&
          products[i].byte_operand != ir::ByteOperand::none &&
          reads_whole_runs(kernel_, values[i], kDepthAxis, code_.lanes)) {
        of_bytes +=
            cat("sums[", i, "] = fma(dot_", writer_.packed_reader(values[i], code_.lanes), '(',
                b.registers(values[i]), "[slot], a.words, a.sum), a.scale, sums[", i, "]);\n");
        continue;
      }
      const std::vector<ir::ExprId>& effects = products[i].b.effects;
      matrices.outputs.push_back(writer_.value(values[i]));
      matrices.effects.insert(matrices.effects.end(), effects.begin(), effects.end());
      runs += cat(", b", i);
      declarations += cat("float b", i, "[LANES];\n");
      of_floats += cat("[[unroll]] for (int e = 0; e < LANES; ++e) sums[", i, "] = fma(a[e], b", i,
                       "[e], sums[", i, "]);\n");
    }
    const std::string sums = cat(", inout float sums[", products.size(), "]) {\n");
    if (code_.byte_operand != ir::ByteOperand::none) {
      writer_.text(cat("void add_byte_products", number, "(int slot, ByteRun a", sums,
                       indented(of_bytes), "}"));
    }
    if (!runs.empty()) of_floats = declarations + b.use(matrices, "", runs) + of_floats;
    writer_.text(cat("void add_products", number, "(Position at, int slot, float a[LANES]", sums,
                     indented(of_floats), "}"));
  }

  void write_segment(std::size_t number) {
    const ir::MatvecBody::Segment& segment = body_.segments[number];
    const int each = code_.segments[number].columns_each;
    const std::size_t products = segment.products.size();
    write_products(number);
    Function store{.name = cat("store", number, "_hook"), .effects = segment.store.effects};
    std::string sums;
    for (std::size_t i = 0; i < products; ++i) {
      store.inputs.push_back(
          writer_.result(segment.products[i].result, ir::Type::f32, /*per_lane=*/false));
      sums += cat(", sums[", i, ']');
    }
    const Prefetch operands(writer_, cat("store", number), store.effects, kColumnAxis, 1, 1);
    writer_.text(cat("void store", number, "(Position at, int slot, float sums[", products,
                     "]) {\n", indented(operands.use(store, sums, "")), "}"));
    writer_.file("shaders/matvec/segment.glsl", {{"S", cat(number)},
                                                 {"Columns", writer_.dim({segment.columns})},
                                                 {"Each", cat(each)},
                                                 {"Rounds", cat(code_.segments[number].rounds)},
                                                 {"Padded", cat(std::bit_ceil(each * products))},
                                                 {"Products", cat(products)}});
  }

  const ir::Kernel& kernel_;
  const ir::MatvecBody& body_;
  const MatvecCode& code_;
  ShaderWriter writer_;
};

}  // namespace

std::vector<Shader> emit_shaders(const ShaderContext& context, const MatvecCode& code) {
  return {MatvecWriter(context, code).write()};
}

}  // namespace andon::codegen::vulkan
