// The shader of a row program. The files shaders/reduce_*.glsl are written once for each stage or
// sweep, with their `$NAMES` filled in.
#include <algorithm>
#include <set>

#include "codegen/planner/gpu_reduce.hpp"
#include "codegen/vulkan/glsl_text.hpp"
#include "codegen/vulkan/scalar_glsl.hpp"
#include "codegen/vulkan/teams.hpp"
#include "ir/embedded.hpp"
#include "ir/graph.hpp"
#include "ir/strings.hpp"

namespace andon::codegen {
namespace {

using ir::cat;
using ir::ExprId;
using ir::Reduction;
using ir::Type;
using planner::Sweep;

std::string_view name_of(Reduction reduction) {
  if (reduction == Reduction::sum) return "sum";
  return reduction == Reduction::max ? "max" : "min";
}

std::string join_of(Reduction reduction, Type type) {
  if (reduction == Reduction::sum) return "a + b";
  return cat(name_of(reduction), type == Type::f32 ? "imum" : "", "(a, b)");
}

std::string identity_of(Reduction reduction, Type type) {
  if (reduction == Reduction::sum) return cat(glsl_type(type), "(0)");
  const bool lowest = reduction == Reduction::max;
  if (type == Type::f32) return lowest ? "-INF" : "INF";
  return cat(lowest ? "~" : "", type == Type::i32 ? "0x7fffffff" : "0x7fffffffffffffffl");
}

class ReduceWriter {
 public:
  ReduceWriter(const Target& target, const ir::Kernel& kernel, const planner::Schedule& schedule)
      : kernel_(kernel),
        body_(std::get<ir::ReduceBody>(kernel.body)),
        choices_(static_cast<const planner::GpuReduceChoices&>(*schedule.gpu)),
        sweeps_(choices_.sweeps.list),
        writer_(target, kernel, schedule),
        flags_{
            {"ACROSS", across()},
            {"ALONE", choices_.alone()},
            {"SHUFFLES", choices_.shuffles},
            {"SPANS_SUBGROUPS", choices_.team_varies || choices_.team > target.gpu.subgroup_size},
            {"STREAMED", choices_.streamed}} {}

  Shader write() {
    const std::size_t last = sweeps_.size() - 1;
    const bool per_element = !sweeps_[last].effects.empty();
    writer_.define("LANES", choices_.lanes);
    writer_.define("CHUNKS", choices_.chunks);
    writer_.define("STEP", across() ? 1 : choices_.lanes);
    writer_.define("BLOCK", "(TEAM * CHUNKS * STEP)");
    writer_.define("STAGES", std::ssize(body_.stages));
    writer_.define("SWEEPS", static_cast<std::int64_t>(last));
    writer_.define("STREAMED", choices_.streamed ? 1 : 0);
    writer_.define("PER_ELEMENT", per_element ? 1 : 0);
    writer_.define("STORE_BLOCK", cat("walk", last));
    write_teams(writer_, choices_, choices_.shuffles);
    if (choices_.streamed) writer_.file("shaders/reduce_cells.glsl");
    declare_arrays();
    for (int stage = 0; stage < std::ssize(body_.stages); ++stage) write_stage(stage);
    for (std::size_t i = 0; i < last; ++i) {
      write_walk(i);
      write_sweep(i);
    }
    if (per_element) write_walk(last);
    write_rows();
    writer_.file("shaders/reduce.comp");
    return writer_.finish({}, choices_.threads);
  }

 private:
  /// A function of the kernel's, and the arguments that the skeleton gives it.
  struct Call {
    Function function;
    std::string arguments = "at";
    std::string text() const { return cat(function.name, '(', arguments, ");"); }
  };

  bool across() const { return choices_.across >= 0; }
  const ir::Stage& stage_at(int stage) const {
    return body_.stages[static_cast<std::size_t>(stage)];
  }
  Type type_of(int stage) const { return kernel_.expr[stage_at(stage).hook.value].type; }

  void add_file(std::string_view path, Fillings fillings) {
    writer_.text(filled(resolve_conditionals(ir::embedded_file(path), flags_), fillings));
  }

  /// Stages of one type can share a tree, since each starts in the cells that the last left unread.
  std::string tree_of(int stage) const { return cat("tree_", ir::to_string(type_of(stage))); }

  void declare_arrays() {
    std::set<std::string> lines;
    for (const Sweep& sweep : sweeps_) {
      for (const ExprId id : sweep.takes) {
        lines.insert(cat(glsl_type(kernel_.expr[id].type), " kept", id, "[CHUNKS][LANES];\n"));
      }
    }
    for (int stage = 0; stage < std::ssize(body_.stages); ++stage) {
      if (choices_.shuffles || choices_.alone()) break;
      lines.insert(cat("shared ", glsl_type(type_of(stage)), ' ', tree_of(stage),
                       "[SLOT_ROWS][THREADS];\n"));
    }
    std::string text;
    for (const std::string& line : lines) text += line;
    if (!text.empty()) writer_.text(text);
  }

  void write_stage(int stage) {
    const Reduction reduction = stage_at(stage).reduction;
    const Type type = type_of(stage);
    // Shuffles of 64 bits are an optional feature.
    const char* shuffled = type == Type::i64
                               ? "packInt2x32(subgroupShuffleXor(unpackInt2x32(value), bit))"
                               : "subgroupShuffleXor(value, bit)";
    add_file("shaders/reduce_stage.glsl", {{"S", cat(stage)},
                                           {"T", cat(glsl_type(type))},
                                           {"REDUCTION", cat(name_of(reduction))},
                                           {"JOIN", join_of(reduction, type)},
                                           {"IDENTITY", identity_of(reduction, type)},
                                           {"SHUFFLED", shuffled},
                                           {"TREE", tree_of(stage)},
                                           {"CELL", cat(cell_type(type))}});
  }

  /// A function over one chunk that is given the results which `roots` need.
  Call start_call(std::string name, std::span<const ExprId> roots) const {
    Call call{{.name = std::move(name),
               .axis = across() ? choices_.across : kernel_.rank() - 1,
               .lanes = choices_.lanes}};
    for (const ExprId id : ir::needed(kernel_.expr, roots)) {
      if (kernel_.expr[id].form != ir::Form::result) continue;
      call.function.inputs.push_back(writer_.value(id, across()));
      call.arguments += cat(", result", kernel_.expr[id].slot, across() ? "" : "[0]");
    }
    return call;
  }

  void pass_kept(std::span<const ExprId> ids, std::vector<Operand>& operands, Call& call) const {
    for (const ExprId id : ids) {
      operands.push_back(writer_.value(id));
      call.arguments += cat(", kept", id, "[chunk]");
    }
  }

  void write_fetch(std::size_t number) {
    const Sweep& sweep = sweeps_[number];
    Call call = start_call(cat("loads", number), sweep.early_loads);
    pass_kept(sweep.early_loads, call.function.outputs, call);
    writer_.function(call.function);
    writer_.text(cat("void fetch", number, "(Position at, int chunk) { ", call.text(), " }"));
  }

  /// The call of `verb` for a stage, which for an online max covers its sum too.
  static std::string call_of(const Sweep& sweep, int stage, std::string_view verb,
                             std::string_view arguments) {
    const auto online = std::ranges::find(sweep.online, stage, &Sweep::Online::max);
    if (online == sweep.online.end()) return cat(verb, stage, '(', arguments, ");");
    return cat(verb, "_online", online->sum, '(', arguments, ");");
  }

  void write_walk(std::size_t number) {
    const Sweep& sweep = sweeps_[number];
    for (const auto& [max, sum] : sweep.online) {
      add_file("shaders/reduce_online.glsl", {{"M", cat(max)}, {"S", cat(sum)}});
    }
    if (!sweep.early_loads.empty()) write_fetch(number);

    std::vector<ExprId> roots = sweep.effects;
    for (const int stage : sweep.stages) roots.push_back(stage_at(stage).hook.value);
    Call call = start_call(sweep.stages.empty() ? "per_element" : cat("terms", number), roots);
    call.function.effects = sweep.effects;
    pass_kept(sweep.takes, call.function.inputs, call);
    pass_kept(sweep.keeps, call.function.outputs, call);
    std::string before;
    std::string after;
    for (const int stage : sweep.stages) {
      const std::string term = cat("term", stage);
      call.function.outputs.push_back(writer_.value(stage_at(stage).hook.value));
      call.arguments += ", " + term;
      before += cat("  ", glsl_type(type_of(stage)), ' ', term, "[LANES];\n");
      after += cat("  ", call_of(sweep, stage, "add", term), '\n');
    }
    writer_.function(call.function);
    writer_.text(cat("void work", number, "(Position at, int chunk) {\n", before, "  ", call.text(),
                     '\n', after, '}'));
    flags_["FETCHES"] = sweep.early_loads.empty() ? 0 : 1;
    // Where the row itself fills the registers, there is room for only one more chunk's loads.
    const bool crowded = number > 0 && !choices_.streamed;
    add_file("shaders/reduce_walk.glsl", {{"N", cat(number)}, {"AHEAD", crowded ? "1" : "CHUNKS"}});
  }

  void write_sweep(std::size_t number) {
    const Sweep& sweep = sweeps_[number];
    const auto add = [](std::string& line, const std::string& call) {
      line += cat(line.empty() ? "" : " ", call);
    };
    const auto on_pairs = [&](std::string_view verb, std::string_view arguments) {
      std::string line;
      for (const int stage : sweep.stages) add(line, call_of(sweep, stage, verb, arguments));
      return line;
    };
    const auto on_each = [&](std::string_view verb, std::string_view arguments) {
      std::string line;
      for (const int stage : sweep.stages) add(line, call_of({}, stage, verb, arguments));
      for (const Sweep::Online& pair : sweep.online)
        add(line, call_of({}, pair.sum, verb, arguments));
      return line;
    };
    std::string conclude;
    for (const Sweep::Online& pair : sweep.online)
      add(conclude, call_of(sweep, pair.max, "conclude", ""));
    flags_["ONLINE"] = conclude.empty() ? 0 : 1;
    add_file(choices_.streamed ? "shaders/reduce_streamed.glsl" : "shaders/reduce_held.glsl",
             {{"N", cat(number)},
              {"START", on_each("start", "")},
              {"COMBINE", on_pairs("combine", "")},
              {"ABSORB", on_pairs("absorb", "other")},
              {"CONCLUDE", conclude},
              {"SAVE", on_each("save", "place")},
              {"RESTORE", on_each("restore", "")}});
  }

  void write_rows() {
    std::string sweeps;
    for (std::size_t i = 0; i + 1 < sweeps_.size(); ++i) {
      sweeps += choices_.streamed ? cat("  if (!sweep", i, "(at, part)) return false;\n")
                                  : cat("  sweep", i, "(at);\n");
    }
    writer_.text(choices_.streamed ? cat("bool reduce_rows(Position at, Index part) {\n", sweeps,
                                         "  return true;\n}")
                                   : cat("void reduce_rows(Position at) {\n", sweeps, '}'));

    std::string finish;
    if (!body_.per_row.effects.empty()) {
      Call call = start_call("per_row", body_.per_row.effects);
      call.function.effects = body_.per_row.effects;
      if (!across()) call.function.axis = -1;
      call.function.lanes = choices_.rows_in_slot();
      writer_.function(call.function);
      finish = cat(' ', call.text(), ' ');
    }
    writer_.text(cat("void finish_rows(Position at) {", finish, '}'));
  }

  const ir::Kernel& kernel_;
  const ir::ReduceBody& body_;
  const planner::GpuReduceChoices& choices_;
  const std::vector<Sweep>& sweeps_;
  ShaderWriter writer_;
  Numbers flags_;
};

}  // namespace

std::vector<Shader> reduce_shaders(const Target& target, const ir::Kernel& kernel,
                                   const planner::Schedule& schedule) {
  if (static_cast<const planner::GpuReduceChoices&>(*schedule.gpu).aligned) {
    return {ReduceWriter(target, planner::assume_aligned(kernel), schedule).write()};
  }
  return {ReduceWriter(target, kernel, schedule).write()};
}

}  // namespace andon::codegen
