// A dump is made whole in memory and only then written, so a graph that fails leaves no files.
#include <array>
#include <charconv>
#include <cstdlib>

#include "andon/files.hpp"
#include "ir/embedded.hpp"
#include "ir/float_state.hpp"
#include "ir/strings.hpp"
#include "runtime/engine.hpp"
#include "runtime/files/file_io.hpp"
#include "runtime/inspect/inspection.hpp"
#include "runtime/inspect/page.hpp"
#include "runtime/log.hpp"

namespace andon::runtime {
namespace {

struct Subject {
  const ir::Graph& graph;  ///< As the user built it.
  const Options& options;
  const Target& target;
  const planner::SizedPlan& sized;
  std::vector<std::string> assumed{};
};

using Files = std::vector<std::pair<std::string, std::string>>;

Files graph_files(const Subject& subject) {
  Files files;
  const auto add = [&](std::string_view pass, const ir::Graph& graph) {
    const std::string name = ir::cat(files.size() < 10 ? "0" : "", files.size(), "_", pass);
    files.emplace_back(safe_file_name(name) + ".andon", ir::print(graph));
  };
  add("source", subject.graph);
  planner::prepare_graph(subject.graph, subject.options, add);
  return files;
}

void generate_code(const Subject& subject, const Progress& progress, PageData& page) {
  const auto generate =
      subject.target.backend == Backend::cpu ? codegen::cpu_artifacts : codegen::vulkan_artifacts;
  const std::size_t count = page.plan.kernels.size();
  for (std::size_t i = 0; i < count; ++i) {
    const KernelInfo& kernel = page.plan.kernels[i];
    if (kernel.skipped || page.code.contains(kernel.code)) continue;
    if (progress) progress("generating code", static_cast<double>(i) / static_cast<double>(count));
    const planner::SizedStep& step = subject.sized.steps[i];
    const ir::Kernel& code = *subject.sized.plan->steps[i].kernel;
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
  std::string html(ir::embedded_file("runtime/inspect/page/page.html"));
  const auto fill = [&](std::string_view mark, std::string_view text) {
    html.replace(html.find(mark), mark.size(), text);
  };
  fill("/*STYLE*/", ir::embedded_file("runtime/inspect/page/page.css"));
  std::string script;
  for (const std::string_view part : {"dom", "highlight", "tiles", "graph", "page"}) {
    script += ir::embedded_file(ir::cat("runtime/inspect/page/", part, ".js"));
  }
  fill("/*SCRIPT*/", script);
  fill("/*DATA*/", page_json(page));  // Last, since a user's name may look like a mark.
  return html;
}

void write_dump(const Subject& subject, const std::string& folder, const DumpOptions& options) {
  if (folder.empty()) ir::fail(ErrorKind::input, "dump: the folder's name is empty");
  if (subject.sized.plan == nullptr) {
    ir::fail(ErrorKind::input, "dump: the reference device runs no kernels; choose another target");
  }
  PageData page{.title = title_of(subject.graph),
                .backend = subject.target.backend,
                .plan = describe_plan(subject.sized, subject.target),
                .profile = options.profile};
  page.plan.assumed = subject.assumed;
  if (options.profile != nullptr &&
      options.profile->plan.kernels.size() != page.plan.kernels.size()) {
    ir::fail(ErrorKind::input, "dump: the profile is of another plan: it has ",
             options.profile->plan.kernels.size(), " kernels, not ", page.plan.kernels.size());
  }

  Files files = graph_files(subject);
  files.emplace_back("plan.txt", to_text(page.plan));
  files.emplace_back("plan.json", to_json(page.plan));
  files.emplace_back("plan.ir", ir::print(*subject.sized.plan));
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
  for (const auto& [name, content] : files) write_file(ir::cat(folder, "/", name), content);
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
      ir::cat(title.substr(0, title.find('.')), "-", std::string_view(digits.data(), end)));
}

}  // namespace

void dump_if_asked(const Engine::Description& description, const planner::SizedPlan& sized) {
  const char* root = std::getenv("ANDON_DUMP_DIR");
  if (root == nullptr || *root == '\0') return;
  try {
    const Subject subject{*description.graph, description.options, description.target, sized};
    const std::string folder = ir::cat(root, "/", folder_name(subject));
    write_dump(subject, folder, {});
    log(LogLevel::info, "dumped a plan to " + folder);
  } catch (const std::exception& error) {
    log(LogLevel::warn, ir::cat("ANDON_DUMP_DIR: ", error.what()));
  }
}

}  // namespace andon::runtime

namespace andon {

void dump(const Graph& graph, const Target& target, const std::string& folder,
          const Options& options, const DumpOptions& dump_options) {
  const ir::DefaultFloatState float_state;
  const ir::Graph& source = *ir::GraphAccess::graph(graph);
  const runtime::OfflinePlan plan = runtime::plan_offline(source, target, options);
  runtime::write_dump({source, options, target, plan.sized, plan.assumed}, folder, dump_options);
}

void dump(const Executable& executable, const TensorMap& inputs, const std::string& folder,
          const DumpOptions& dump_options) {
  const ir::DefaultFloatState float_state;
  runtime::Engine& engine = runtime::ExecutableAccess::engine(executable);
  const auto sized = engine.plan_for(runtime::in_port_order(executable.inputs(), inputs));
  const runtime::Engine::Description& about = engine.description();
  runtime::write_dump({*about.graph, about.options, about.target, *sized}, folder, dump_options);
}

}  // namespace andon
