#include "codegen/vulkan/emit/function_printer.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/vulkan/emit/quantized/packed_reader.hpp"
#include "codegen/vulkan/emit/wide_access.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {
namespace {

using ir::ExprId;
using ir::Form;
using ir::kNoExpr;
using Ids = std::set<ExprId>;

std::string value_name(const ir::Kernel& kernel, ExprId id) {
  const ir::Instr& instr = kernel.expr[id];
  std::string_view label = instr.label;
  std::string_view fallback = "value";
  if (instr.form == Form::scalar) fallback = ir::info(instr.op).name;
  if (instr.form == Form::result) fallback = "result";
  if (label.empty() && (instr.form == Form::load || instr.form == Form::store)) {
    label = kernel.buffer(id).label;
  }
  return identifier(label, fallback, cat(id));
}

// The suffix of the functions in scalar.glsl that read and write an access's elements.
std::string element_name(const ir::Kernel& kernel, ExprId access) {
  return ir::moves_bits(kernel, access) ? "bits16" : cat(kernel.buffer(access).dtype);
}

std::string coordinate(int axis, bool moved, std::string_view lane) {
  return moved && !lane.empty() ? cat("(at[", axis, "] + ", lane, ')') : cat("at[", axis, ']');
}

std::string output_name(const Function& function, std::size_t index) {
  return function.outputs.size() == 1 ? "out_value" : cat("out_value", index);
}

bool is_array(const Function& function, const Operand& operand) {
  return function.axis >= 0 && operand.per_lane;
}

std::string lane_loop(int lanes, std::string_view body) {
  return cat("[[unroll]] for (int e = 0; e < ", lanes, "; ++e) {\n", indented(body), "}\n");
}

}  // namespace

// The statements of one function. Over a run they come in three parts: the values that all lanes
// share and the vector loads; then a loop over the lanes; then the vector stores.
class FunctionPrinter::Body {
 public:
  Body(FunctionPrinter& printer, const Function& function)
      : printer_(printer), kernel_(printer.kernel_), function_(function) {
    for (const Operand& input : function.inputs) inputs_.emplace(input.id, input);
    std::vector<ExprId> roots = function.effects;
    for (const Operand& output : function.outputs) roots.push_back(output.id);
    all_ = closure(roots, {});
  }

  // All the statements for the position `at`, moved by `lane` if there is one.
  std::string one_position(std::string_view lane) { return statements(all_, lane) + outputs(lane); }

  // The statements for a run that is wholly in bounds. Call it after `one_position`, since from
  // then on a vector load or store is printed as an element of its array.
  std::string whole_run() {
    classify();
    std::vector<ExprId> shared_roots(uniform_.begin(), uniform_.end());
    std::vector<ExprId> lane_roots = function_.effects;
    for (const Operand& output : function_.outputs) lane_roots.push_back(output.id);
    std::string before = statements(closure(shared_roots, {}), {});
    std::string after;
    for (const ExprId id : wide_) {
      const ir::Instr& instr = kernel_.expr[id];
      const bool writes = instr.form == Form::store;
      const DType dtype = kernel_.buffer(id).dtype;
      const std::string name = value_name(kernel_, id);
      if (instr.form == Form::dequantize) {
        before += cat("float ", name, '[', function_.lanes, "];\n",
                      dequantize_call(id, function_.lanes, {}), ", ", name, ");\n");
        continue;
      }
      const std::string helper = define_wide_access(
          printer_.library_, {dtype, function_.lanes,
                              run_alignment(kernel_, id, function_.axis, function_.lanes), writes});
      std::string call = cat(helper, '(', address(id, {}), ", ", name, ");\n");
      const ir::Type type = ir::compute_type(dtype);
      before += cat(glsl_type(type), ' ', name, '[', function_.lanes, "];\n");
      if (instr.predicate() != kNoExpr) {
        call = cat("if (", value(instr.predicate(), {}), ") ", call);
        if (!writes) before += lane_loop(function_.lanes, cat(name, "[e] = ", zero(type), ";\n"));
      }
      (writes ? after : before) += call;
    }
    Ids known = uniform_;
    std::ranges::copy_if(wide_, std::inserter(known, known.end()),
                         [&](ExprId id) { return kernel_.expr[id].reads_memory(); });
    const std::string each = statements(closure(lane_roots, known), "e") + outputs("e");
    return before + lane_loop(function_.lanes, each) + after;
  }

  std::string zero_outputs() const {
    std::string text;
    for (std::size_t i = 0; i < function_.outputs.size(); ++i) {
      const Operand& output = function_.outputs[i];
      const std::string name = output_name(function_, i);
      text += output.per_lane
                  ? lane_loop(function_.lanes, cat(name, "[e] = ", zero(output.type), ";\n"))
                  : cat(name, " = ", zero(output.type), ";\n");
    }
    return text;
  }

 private:
  std::string zero(ir::Type type) const { return printer_.scalars_.literal(type, {}); }

  // The instructions that `pending` need, stopping at the inputs and at those that are `known`.
  Ids closure(std::vector<ExprId> pending, const Ids& known) const {
    Ids ids;
    while (!pending.empty()) {
      const ExprId id = pending.back();
      pending.pop_back();
      if (id == kNoExpr || inputs_.contains(id) || known.contains(id)) continue;
      if (!ids.insert(id).second) continue;
      pending.insert(pending.end(), kernel_.expr[id].args.begin(), kernel_.expr[id].args.end());
    }
    return ids;
  }

  // Fills `uniform_` and `wide_`.
  void classify() {
    const int axis = function_.axis;
    Ids from_lanes;  // What depends on an input that has a value for each lane.
    for (const auto& [id, input] : inputs_) {
      if (id != kNoExpr) (input.per_lane ? from_lanes : uniform_).insert(id);
    }
    const auto shared = [&](ExprId id) { return id == kNoExpr || uniform_.contains(id); };
    for (const ExprId id : all_) {
      const ir::Instr& instr = kernel_.expr[id];
      const bool memory = instr.form == Form::load || instr.form == Form::store;
      if (std::ranges::any_of(instr.args, [&](ExprId arg) { return from_lanes.contains(arg); })) {
        from_lanes.insert(id);
      } else if (instr.form != Form::store &&
                 (!instr.varies_along(axis) ||
                  (instr.form != Form::guard &&
                   ir::uniform_over_run(kernel_.expr, id, axis, function_.lanes) &&
                   (!memory ||
                    kernel_.access(id).strides[static_cast<std::size_t>(axis)].is(0))))) {
        if (instr.form != Form::guard) uniform_.insert(id);
        continue;
      }
      if (memory && function_.lanes > 1 && shared(instr.offset()) && shared(instr.predicate()) &&
          !ir::moves_bits(kernel_, id) &&
          kernel_.access(id).strides[static_cast<std::size_t>(axis)].is(1)) {
        wide_.insert(id);
      }
      if (reads_whole_runs(kernel_, id, axis, function_.lanes) && shared(instr.row()))
        wide_.insert(id);
    }
  }

  std::string value(ExprId id, std::string_view lane) const {
    if (id == kNoExpr) return {};
    const ir::Instr& instr = kernel_.expr[id];
    const auto input = inputs_.find(id);
    if (input != inputs_.end() ? is_array(function_, input->second) : wide_.contains(id)) {
      return cat(value_name(kernel_, id), '[', lane.empty() ? "0" : lane, ']');
    }
    if (input != inputs_.end()) return value_name(kernel_, id);
    switch (instr.form) {
      case Form::constant: return printer_.scalars_.literal(instr.type, instr.number);
      case Form::parameter: return parameter_name(instr.slot);
      case Form::coordinate: return coordinate(instr.slot, instr.slot == function_.axis, lane);
      case Form::result:
        fail(ErrorKind::internal, "internal error: ", function_.name, " is not given result ",
             instr.slot);
      case Form::scalar:
      case Form::round:
      case Form::load:
      case Form::dequantize:
      case Form::store:
      case Form::guard: return value_name(kernel_, id);
    }
    unhandled_enumerator();
  }

  std::string address(ExprId id, std::string_view lane) const {
    return printer_.address(id, function_.axis, lane, value(kernel_.expr[id].offset(), lane));
  }

  // A call that reads `lanes` elements of a quantised matrix, without its closing parenthesis.
  std::string dequantize_call(ExprId id, int lanes, std::string_view lane) const {
    const ir::Instr& instr = kernel_.expr[id];
    return cat("dequantize_",
               define_packed_reader(printer_.library_, *kernel_.buffer(id).packed, lanes), '(',
               buffer_name(kernel_, kernel_.access(id).buffer), ", ", value(instr.row(), lane),
               ", ", value(instr.position(), lane));
  }

  std::string statement(ExprId id, std::string_view lane) {
    const ir::Instr& instr = kernel_.expr[id];
    const std::array args{value(instr.args[0], lane), value(instr.args[1], lane),
                          value(instr.args[2], lane)};
    const std::string only_if = args[2].empty() ? "" : cat("if (", args[2], ") ");
    switch (instr.form) {
      case Form::scalar:
      case Form::round:
        return ScalarPrinter::declaration(instr, value_name(kernel_, id),
                                          printer_.scalars_.expression(kernel_.expr, instr, args));
      case Form::load:
      case Form::dequantize: {
        std::string read = instr.form == Form::dequantize ? dequantize_call(id, 1, lane) + ')'
                                                          : cat("read_", element_name(kernel_, id),
                                                                '(', address(id, lane), ')');
        if (!args[2].empty()) read = cat(args[2], " ? ", read, " : ", zero(instr.type));
        return ScalarPrinter::declaration(instr, value_name(kernel_, id), read);
      }
      case Form::store:
        if (wide_.contains(id)) return cat(value(id, lane), " = ", args[0], ";\n");
        return cat(only_if, "write_", element_name(kernel_, id), '(', address(id, lane), ", ",
                   args[0], ");\n");
      case Form::guard:
        if (function_.screens_guards && kernel_.expr[instr.value()].type == ir::Type::f32) {
          return cat("screen += abs(", args[0], ");\n");
        }
        return cat(only_if, "if (",
                   ScalarPrinter::guard_test(instr, kernel_.expr[instr.value()].type, args[0]),
                   ") ", guard_flag_name(instr.slot), " = true;\n");
      case Form::constant:
      case Form::parameter:
      case Form::coordinate:
      case Form::result: return {};  // These are printed where they are used.
    }
    unhandled_enumerator();
  }

  std::string statements(const Ids& ids, std::string_view lane) {
    std::string text;
    for (const ExprId id : ids) text += statement(id, lane);
    return text;
  }

  std::string outputs(std::string_view lane) const {
    std::string text;
    for (std::size_t i = 0; i < function_.outputs.size(); ++i) {
      const Operand& output = function_.outputs[i];
      text += cat(output_name(function_, i), is_array(function_, output) ? "[e]" : "", " = ",
                  value(output.id, lane), ";\n");
    }
    return text;
  }

  FunctionPrinter& printer_;
  const ir::Kernel& kernel_;
  const Function& function_;
  std::map<ExprId, Operand> inputs_;
  Ids all_;
  Ids uniform_;  // Values that every lane of a run shares.
  Ids wide_;     // Loads and stores that move the whole run at once.
};

std::string buffer_name(const ir::Kernel& kernel, int buffer) {
  const ir::KernelBuffer& info = kernel.buffers[static_cast<std::size_t>(buffer)];
  return identifier(info.label, info.written ? "output" : "input", cat("buffer", buffer));
}

std::string parameter_name(int parameter) { return cat("parameter", parameter); }

std::string guard_flag_name(int slot) { return cat("tripped", slot); }

std::string FunctionPrinter::dim(const ir::Dim& dim) const {
  return dim.is_constant() ? scalars_.literal(ir::Type::index, {.integer = dim.value})
                           : parameter_name(dim.parameter);
}

std::string FunctionPrinter::address(ExprId access, int axis, std::string_view lane,
                                     std::string_view offset) const {
  const ir::Access& map = kernel_.access(access);
  std::string index;
  const auto add = [&](std::string_view term) { index += cat(index.empty() ? "" : " + ", term); };
  for (int a = 0; a < kernel_.rank(); ++a) {
    const ir::Dim& stride = map.strides[static_cast<std::size_t>(a)];
    if (stride.is(0)) continue;
    add(cat(coordinate(a, a == axis, lane), stride.is(1) ? "" : cat(" * ", dim(stride))));
  }
  if (!offset.empty()) add(offset);
  if (!map.offset.is(0) || index.empty()) add(dim(map.offset));
  return cat("element(", buffer_name(kernel_, map.buffer), ", ", index, ", ",
             size_of(kernel_.buffer(access).dtype), ')');
}

std::string FunctionPrinter::print(const Function& function) {
  std::string text = cat("void ", function.name, "(Position at");
  const auto add = [&](std::string_view qualifier, const Operand& operand, std::string_view name) {
    text += cat(", ", qualifier, glsl_type(operand.type), ' ', name,
                is_array(function, operand) ? cat('[', function.lanes, ']') : "");
  };
  Ids seen{kNoExpr};
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const Operand& input = function.inputs[i];
    add("", input, seen.insert(input.id).second ? value_name(kernel_, input.id) : cat("unused", i));
  }
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    add("out ", function.outputs[i], output_name(function, i));
  }

  Body body(*this, function);
  std::string statements;
  if (function.axis < 0) {
    statements = body.one_position({});
  } else if (!function.clipped) {
    statements = body.whole_run();
  } else {
    const ir::Dim& extent = kernel_.extents[static_cast<std::size_t>(function.axis)];
    const std::string start = cat("at[", function.axis, ']');
    statements = body.zero_outputs();
    if (function.edges_only || !extent.is_multiple_of(function.lanes)) {
      statements += lane_loop(function.lanes, cat("if (", start, " + e < ", dim(extent), ") {\n",
                                                  indented(body.one_position("e")), "}\n"));
    }
    if (!function.edges_only) {
      statements = cat("if (", start, " + ", function.lanes, " <= ", dim(extent), ") {\n",
                       indented(body.whole_run()), statements.empty() ? "" : "} else {\n",
                       indented(statements), "}\n");
    }
  }
  return cat(text, ") {\n", indented(statements), "}\n");
}

}  // namespace andon::codegen::vulkan
