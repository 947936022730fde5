#include "codegen/vulkan/emit/prefetch.hpp"

#include <algorithm>
#include <utility>

#include "codegen/vulkan/emit/scalar_glsl.hpp"
#include "codegen/vulkan/schedule/access.hpp"
#include "support/strings.hpp"

namespace andon::codegen::vulkan {

Prefetch::Prefetch(ShaderWriter& writer, std::string name, std::span<const ir::ExprId> roots,
                   int axis, int lanes, int slots)
    : writer_(writer),
      kernel_(writer.kernel()),
      name_(std::move(name)),
      axis_(axis),
      lanes_(lanes) {
  std::string declarations;
  std::string statements;
  Function values{.name = cat("load_", name_), .axis = axis, .lanes = lanes};
  std::string arguments;
  for (const ir::ExprId id : outermost_loads(kernel_.expr, roots)) {
    // A load whose address depends on the skeleton's results can't be issued before them.
    const bool late = std::ranges::any_of(
        ir::needed(kernel_.expr, std::span(&id, 1)),
        [&](ir::ExprId needed) { return kernel_.expr[needed].form == ir::Form::result; });
    if (late) continue;
    Load& load = loads_.emplace_back(Load{id, words_of(id)});
    if (reads_whole_runs(kernel_, id, axis, lanes)) {
      load.packed = writer.packed_reader(id, lanes);
      const std::string fetcher = cat(name_, "_run", id);
      writer.packed_fetcher(fetcher, id, axis, lanes);
      declarations += cat("Run_", load.packed, ' ', registers(id), '[', slots, "];\n");
      statements += cat(registers(id), "[slot] = ", fetcher, "(at);\n");
    } else if (load.words > 0) {
      declarations += cat("uint ", registers(load.id), '[', slots, "][", load.words, "];\n");
      statements += fetch_words(load);
    } else {
      declarations += cat(glsl_type(kernel_.expr[id].type), ' ', registers(load.id), '[', slots,
                          "][", lanes, "];\n");
      values.outputs.push_back(writer.value(id));
      arguments += cat(", ", registers(load.id), "[slot]");
    }
  }
  if (!values.outputs.empty()) {
    writer.function(values);
    statements += cat(values.name, "(at", arguments, ");\n");
  }
  writer.text(cat(declarations, "void fetch_", name_, "(Position at, int slot) {\n",
                  indented(statements), "}"));
}

std::string Prefetch::registers(ir::ExprId load) const { return cat(name_, "_fetched", load); }

int Prefetch::words_of(ir::ExprId load) const {
  const ir::Instr& instr = kernel_.expr[load];
  const int bytes = lanes_ * size_of(kernel_.buffer(load).dtype);
  const bool whole =
      lanes_ > 1 && !ir::moves_bits(kernel_, load) &&
      kernel_.access(load).strides[static_cast<std::size_t>(axis_)].is(1) &&
      ir::uniform_over_run(kernel_.expr, instr.offset(), axis_, lanes_) &&
      ir::uniform_over_run(kernel_.expr, instr.predicate(), axis_, lanes_) &&
      run_alignment(kernel_, load, axis_, lanes_).bytes == std::min(bytes, kWidestAccess);
  return whole ? bytes / 4 : 0;
}

// Adds the functions that find the load's address, and gives the statements that read its words.
std::string Prefetch::fetch_words(const Load& load) const {
  const ir::Instr& instr = kernel_.expr[load.id];
  const std::string address = cat("address", load.id);
  const std::string words = cat(registers(load.id), "[slot]");
  std::string text;
  const auto evaluate = [&](std::string_view what, ir::ExprId id) {
    const std::string variable = cat(what, load.id);
    writer_.function({.name = cat(name_, '_', variable), .outputs = {writer_.value(id)}});
    text += cat(glsl_type(kernel_.expr[id].type), ' ', variable, ";\n", name_, '_', variable,
                "(at, ", variable, ");\n");
    return variable;
  };
  writer_.address(cat(name_, '_', address), load.id);
  std::string start = cat(name_, '_', address, "(at)");
  if (instr.offset() != ir::kNoExpr) {
    start = cat("element(", start, ", ", evaluate("offset", instr.offset()), ", ",
                size_of(kernel_.buffer(load.id).dtype), ')');
  }
  const std::string wanted =
      instr.predicate() == ir::kNoExpr ? "" : evaluate("wanted", instr.predicate());
  text += cat("uint64_t ", address, " = ", start, ";\n");

  const int width = std::min(load.words, kWidestAccess / 4);
  const std::string type = width == 1 ? "uint" : cat("uvec", width);
  for (int first = 0; first < load.words; first += width) {
    const std::string piece = cat("piece", load.id, '_', first / width);
    std::string read =
        cat("ReadWords", width, '(', address, first == 0 ? "" : cat(" + ", first * 4), ").value");
    if (!wanted.empty()) read = cat(wanted, " ? ", read, " : ", type, "(0u)");
    text += cat(type, ' ', piece, " = ", read, ";\n");
    text += width == 1 ? cat(words, "[0] = ", piece, ";\n")
                       : cat("[[unroll]] for (int e = 0; e < ", width, "; ++e) ", words, '[', first,
                             " + e] = ", piece, "[e];\n");
  }
  return text;
}

std::string Prefetch::use(Function function, std::string_view inputs,
                          std::string_view outputs) const {
  function.axis = axis_;
  function.lanes = lanes_;
  std::vector<ir::ExprId> roots = function.effects;
  for (const Operand& output : function.outputs) roots.push_back(output.id);
  const std::vector<ir::ExprId> needed = outermost_loads(kernel_.expr, roots);

  std::string text;
  std::string arguments(inputs);
  for (const Load& load : loads_) {
    if (!std::ranges::binary_search(needed, load.id)) continue;
    function.inputs.push_back(writer_.value(load.id));
    if (load.words == 0 && load.packed.empty()) {
      arguments += cat(", ", registers(load.id), "[slot]");
      continue;
    }
    const std::string run = cat("run", load.id);
    text += cat(glsl_type(kernel_.expr[load.id].type), ' ', run, '[', lanes_, "];\n",
                load.packed.empty() ? writer_.unpacker(kernel_.buffer(load.id).dtype, lanes_)
                                    : "decode_" + load.packed,
                '(', registers(load.id), "[slot], ", run, ");\n");
    arguments += ", " + run;
  }
  writer_.function(function);
  return cat(text, function.name, "(at", arguments, outputs, ");\n");
}

}  // namespace andon::codegen::vulkan
