// A dump is made whole in memory and only then written, so a graph that fails leaves no files.
#include <array>
#include <charconv>
#include <cstdlib>

#include "andon/files.hpp"
#include "engine/engine.hpp"
#include "engine/inspect/inspection.hpp"
#include "engine/inspect/page.hpp"
#include "support/embedded.hpp"
#include "support/file_io.hpp"
#include "support/float_state.hpp"
#include "support/fork_gate.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon::engine {
namespace {

struct Subject {
  const ir::Graph& graph;  ///< As the user built it.
  const Options& options;
  const Target& target;
  const codegen::SizedPlan& sized;
  const ir::Module* module = nullptr;  ///< When null, the dump compiles its own.
  std::vector<std::string> assumed{};
};

using Files = std::vector<std::pair<std::string, std::string>>;

Files graph_files(const Subject& subject) {
  Files files;
  const auto add = [&](std::string_view pass, const ir::Graph& graph) {
    const std::string name = cat(files.size() < 10 ? "0" : "", files.size(), "_", pass);
    files.emplace_back(safe_file_name(name) + ".andon", ir::print(graph));
  };
  add("source", subject.graph);
  codegen::prepare_graph(subject.graph, subject.options, add);
  return files;
}

std::string module_text(const Subject& subject) {
  if (subject.module != nullptr) return ir::print(*subject.module);
  return ir::print(
      codegen::make_module(subject.sized, subject.target, codegen::uncached_code(subject.target)));
}

void generate_code(const Subject& subject, const Progress& progress, PageData& page) {
  const auto generate =
      subject.target.backend == Backend::cpu ? codegen::cpu_artifacts : codegen::vulkan_artifacts;
  const std::size_t count = page.plan.kernels.size();
  for (std::size_t i = 0; i < count; ++i) {
    const KernelInfo& kernel = page.plan.kernels[i];
    if (kernel.skipped || page.code.contains(kernel.code)) continue;
    if (progress) progress("generating code", static_cast<double>(i) / static_cast<double>(count));
    const codegen::SizedStep& step = subject.sized.steps[i];
    const ir::Kernel& code = *subject.sized.plan->steps[i].kernel;
    const ForkGate gate;  // LLVM and glslang take locks.
    page.code[kernel.code] = generate(subject.target, code, step.schedule, step.parameters);
    page.code[kernel.code].push_back({".expr", ir::print(code)});
  }
}

/// The name of the file that made the first output, or else of that output.
std::string title_of(const ir::Graph& graph) {
  if (graph.outputs.empty()) return "graph";
  const std::string& file = graph.source_of(graph.outputs.front().node).file;
  return file.empty() ? graph.outputs.front().name : file.substr(file.rfind('/') + 1);
}

std::string page_html(const PageData& page) {
  std::string html(embedded_file("engine/inspect/page/page.html"));
  const auto fill = [&](std::string_view mark, std::string_view text) {
    html.replace(html.find(mark), mark.size(), text);
  };
  fill("/*STYLE*/", embedded_file("engine/inspect/page/page.css"));
  std::string script;
  for (const std::string_view part : {"dom", "highlight", "tiles", "graph", "page"}) {
    script += embedded_file(cat("engine/inspect/page/", part, ".js"));
  }
  fill("/*SCRIPT*/", script);
  fill("/*DATA*/", page_json(page));  // Last, since a user's name may look like a mark.
  return html;
}

void write_dump(const Subject& subject, const std::string& folder, const DumpOptions& options) {
  if (folder.empty()) fail(ErrorKind::input, "dump: the folder's name is empty");
  if (subject.sized.plan == nullptr) {
    fail(ErrorKind::input, "dump: the reference device runs no kernels; choose another target");
  }
  PageData page{.title = title_of(subject.graph),
                .backend = subject.target.backend,
                .plan = describe_plan(subject.sized, subject.target),
                .profile = options.profile};
  page.plan.assumed = subject.assumed;
  if (options.profile != nullptr &&
      options.profile->plan.kernels.size() != page.plan.kernels.size()) {
    fail(ErrorKind::input, "dump: the profile is of another plan: it has ",
         options.profile->plan.kernels.size(), " kernels, not ", page.plan.kernels.size());
  }

  Files files = graph_files(subject);
  files.emplace_back("plan.txt", to_text(page.plan));
  files.emplace_back("plan.json", to_json(page.plan));
  files.emplace_back("plan.ir", ir::print(*subject.sized.plan));
  files.emplace_back("module.txt", module_text(subject));
  if (options.profile != nullptr) files.emplace_back("profile.json", to_json(*options.profile));
  for (const auto& file : files) page.files.push_back(file.first);
  generate_code(subject, options.progress, page);
  for (const auto& [stem, artifacts] : page.code) {
    for (const auto& [suffix, content] : artifacts) files.emplace_back(stem + suffix, content);
  }
  if (options.progress) options.progress("drawing the graph", 0);
  page.drawing = draw(subject.sized);
  if (!page.drawing.why_no_layout.empty()) {
    log(LogLevel::warn, "dump: index.html has no drawing: " + page.drawing.why_no_layout);
  }
  files.emplace_back("index.html", page_html(page));

  make_directories(folder);
  for (const auto& [name, content] : files) write_file(cat(folder, "/", name), content);
}

/// Tells one plan's dump from another's, and is the same when that plan is compiled again.
std::string folder_name(const Subject& subject) {
  std::string identity = ir::print(subject.graph) + ir::print(*subject.sized.plan) +
                         to_text(describe_plan(subject.sized, subject.target));
  std::array<char, 16> digits{};
  const char* end =
      std::to_chars(digits.begin(), digits.end(), std::hash<std::string>()(identity), 16).ptr;
  const std::string title = title_of(subject.graph);
  return safe_file_name(
      cat(title.substr(0, title.find('.')), "-", std::string_view(digits.data(), end)));
}

}  // namespace

void dump_if_asked(const Engine::Description& description, const codegen::Compiled& compiled) {
  const char* root = std::getenv("ANDON_DUMP_DIR");
  if (root == nullptr || *root == '\0') return;
  try {
    const Subject subject{*description.graph, description.options, description.target,
                          *compiled.sized, compiled.module.get()};
    const std::string folder = cat(root, "/", folder_name(subject));
    write_dump(subject, folder, {});
    log(LogLevel::info, "dumped a plan to " + folder);
  } catch (const std::exception& error) {
    log(LogLevel::warn, cat("ANDON_DUMP_DIR: ", error.what()));
  }
}

}  // namespace andon::engine

namespace andon {

void dump(const Graph& graph, const Target& target, const std::string& folder,
          const Options& options, const DumpOptions& dump_options) {
  const DefaultFloatState float_state;
  const ir::Graph& source = *ir::GraphAccess::graph(graph);
  const engine::OfflinePlan plan = engine::plan_offline(source, target, options);
  engine::write_dump({source, options, target, plan.sized, nullptr, plan.assumed}, folder,
                     dump_options);
}

void dump(const Executable& executable, const TensorMap& inputs, const std::string& folder,
          const DumpOptions& dump_options) {
  const DefaultFloatState float_state;
  engine::Engine& owner = engine::ExecutableAccess::engine(executable);
  const auto [module, sized] =
      owner.compiled_for(engine::in_port_order(executable.inputs(), inputs), dump_options.sizes);
  const engine::Engine::Description& about = owner.description();
  engine::write_dump({*about.graph, about.options, about.target, *sized, module.get()}, folder,
                     dump_options);
}

}  // namespace andon
