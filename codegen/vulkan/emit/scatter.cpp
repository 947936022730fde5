// Emits the shaders of a scatter kernel.
#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/emit/sort.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

class ScatterWriter : public ShaderWriter {
 public:
  ScatterWriter(const ShaderContext& context, const ScatterCode& code)
      : ShaderWriter(context),
        body_(std::get<ir::ScatterBody>(context.kernel.body)),
        code_(code),
        axes_(context.kernel),
        type_(context.kernel.expr[body_.value.value].type) {
    define("Value", glsl_type(type_));
    define("SOURCE_AXIS", axes_.source);
    define("TARGET_AXIS", axes_.target);
  }

  Shader write(ScatterShader shader) && {
    switch (shader) {
      case ScatterShader::update: return update();
      case ScatterShader::initial: return initial();
      case ScatterShader::block_sums: return block_sums();
      case ScatterShader::clear_claims: return clear_claims();
      case ScatterShader::claim: return claim();
      case ScatterShader::take: return take();
    }
    unhandled_enumerator();
  }

 private:
  bool adds() const { return body_.current.value != ir::kNoExpr; }
  /// The axis along which a thread's run of sources or of targets lies. A run of one may name any.
  int run_axis() const { return code_.inner_axes > 0 ? code_.outer_axes.back() : axes_.target; }

  Function hook(std::string name, const ir::Hook& hook, int axis, int lanes) const {
    return {.name = std::move(name),
            .outputs = {value(hook.value)},
            .effects = hook.effects,
            .axis = axis,
            .lanes = lanes};
  }

  void write_store(int axis, int lanes) {
    function({.name = "store",
              .inputs = {result(ir::ScatterBody::kResult, type_)},
              .effects = body_.store.effects,
              .axis = axis,
              .lanes = lanes});
  }

  /// The number of the row of indices at the position `at`.
  std::string row_number() const {
    std::string row = "0";
    for (const int& axis : code_.row_axes) {
      const std::string coordinate = cat("at[", axis, ']');
      row = row == "0"
                ? coordinate
                : cat('(', row, ") * ", extent_product(std::span(&axis, 1)), " + ", coordinate);
    }
    return row;
  }

  Shader initial() {
    const int axis = code_.initial_axes.back();
    define("LANES", code_.initial_lanes);
    define("CHUNKS", code_.initial_chunks);
    define("ELEMENTS", extent_product(code_.initial_axes));
    unflatten("locate_target", code_.initial_axes);
    function(hook("initial", body_.initial, axis, code_.initial_lanes));
    write_store(axis, code_.initial_lanes);
    file("shaders/scatter/initial.comp");
    return finish("initial", code_.threads);
  }

  /// What the shaders that read the sources share.
  void write_sources() {
    define("LANES", code_.lanes);
    define("LOADS", code_.loads);
    define("SOURCES", extent_product(std::span(&axes_.source, 1)));
    define("OUTER", extent_product(code_.outer_axes));
    define("INNER", extent_product(std::span(code_.outer_axes).last(code_.inner_axes)));
    flag("ADDS", adds());
    flag("SORTED", code_.sort.has_value());
    unflatten("locate_outer", code_.outer_axes);
    Function values = hook("source_values", body_.value, run_axis(), code_.lanes);
    values.effects.clear();
    function(values);
    file("shaders/scatter/sources.glsl");
    if (!code_.sort) return;

    write_lists(*this, *code_.sort, {code_.row_axes, body_.index});
    define("BLOCK_LOG2", ScatterCode::kBlockLog2);
    define("SUM_BYTES", value_bytes(type_));
    define("read_sum", cat("read_", ir::to_string(type_)));
    define("write_sum", cat("write_", ir::to_string(type_)));
    schedule_argument("levels", ScatterCode::kLevels);
    schedule_argument("sums_at", ScatterCode::kSumsAt, /*wide=*/true);
    file("shaders/scatter/sorted.glsl", {{"Row", row_number()}});
  }

  Shader block_sums() {
    write_sources();
    schedule_argument("first_level_pass", ScatterCode::kFirstLevelPass);
    file("shaders/scatter/block_sums.comp");
    return finish("sums", code_.threads);
  }

  void write_value_effects() {
    flag("VALUE_EFFECTS", !body_.value.effects.empty());
    if (!body_.value.effects.empty()) {
      function({.name = "source_effects",
                .effects = body_.value.effects,
                .axis = run_axis(),
                .lanes = code_.lanes});
    }
  }

  void write_claims() {
    define("TARGETS", extent_product(std::span(&axes_.target, 1)));
    file("shaders/scatter/claims.glsl", {{"Row", row_number()}});
  }

  Shader clear_claims() {
    define("ROWS", extent_product(code_.row_axes));
    write_claims();
    file("shaders/scatter/clear_claims.comp");
    return finish("clear", code_.threads);
  }

  Shader claim() {
    write_sources();
    write_value_effects();
    write_claims();
    function(hook("index_at", body_.index, -1, 1));
    std::string repeats = "false";
    for (const int axis : code_.outer_axes) {
      if (std::ranges::count(code_.row_axes, axis) == 0)
        repeats += cat(" || outer[", axis, "] > 0");
    }
    file("shaders/scatter/claim.comp", {{"Repeats", repeats}});
    return finish("claim", code_.threads);
  }

  Shader take() {
    write_sources();
    write_claims();
    define("ELEMENTS", extent_product(code_.initial_axes));
    unflatten("locate_target", code_.initial_axes);
    const bool has_initial = body_.initial.value != ir::kNoExpr;
    flag("HAS_INITIAL", has_initial);
    if (has_initial) function(hook("initial", body_.initial, run_axis(), code_.lanes));
    write_store(run_axis(), code_.lanes);
    file("shaders/scatter/take.comp");
    return finish({}, code_.threads);
  }

  Shader update() {
    write_sources();
    write_value_effects();
    if (!code_.sort) function(hook("index_at", body_.index, -1, 1));
    if (adds()) function(hook("current", body_.current, run_axis(), code_.lanes));
    write_store(run_axis(), code_.lanes);
    file("shaders/scatter/scatter.comp");
    return finish({}, code_.threads);
  }

  const ir::ScatterBody& body_;
  const ScatterCode& code_;
  ir::SourceTargetAxes axes_;
  ir::Type type_;
};

}  // namespace

std::vector<Shader> emit_shaders(const ShaderContext& context, const ScatterCode& code) {
  const auto& body = std::get<ir::ScatterBody>(context.kernel.body);
  std::vector<Shader> shaders;
  if (code.sort) shaders = sort_shaders(context, *code.sort, {code.row_axes, body.index});
  for (const ScatterShader shader : code.shaders) {
    shaders.push_back(ScatterWriter(context, code).write(shader));
  }
  return shaders;
}

}  // namespace andon::codegen::vulkan
