// Plans, profiles and the page's data as JSON.
#include <nlohmann/json.hpp>

#include "engine/inspect/page.hpp"

namespace andon {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json json_of(const Source& source) {
  return {{"op", source.op}, {"name", source.name}, {"file", source.file}, {"line", source.line}};
}

Json json_of(const TileSize& tile) { return {{"m", tile.m}, {"n", tile.n}, {"k", tile.k}}; }

Json json_of(const RefusedFusion& refusal) {
  return {{"producer", json_of(refusal.producer)}, {"reason", refusal.reason}};
}

/// JSON has no Inf, so the cost of a schedule that is ruled out is written as null.
Json json_of(const TriedSchedule& tried) {
  return {{"method", tried.method},
          {"choices", tried.choices},
          {"cost", tried.cost},
          {"seconds", tried.seconds},
          {"refusal", tried.refusal}};
}

Json json_of(const engine::Box& box) {
  return {{"kind", box.kind},
          {"kernel", box.kernel},
          {"title", box.title},
          {"detail", box.detail},
          {"tooltip", box.tooltip}};
}

Json json_of(const codegen::Artifact& artifact) {
  const bool binary = artifact.suffix.ends_with(".spv");
  return {{"suffix", artifact.suffix}, {"text", binary ? Json() : Json(artifact.content)}};
}

template <typename T>
Json json_of(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

Json json_of(const Tuning& tuning) {
  return {{"extents", tuning.extents},
          {"schedules", json_of(tuning.schedules)},
          {"winner", tuning.winner},
          {"untried", tuning.untried}};
}

Json json_of(const KernelInfo& kernel) {
  const Json tiles{{"macro", json_of(kernel.tiles.macro)},
                   {"midi", json_of(kernel.tiles.midi)},
                   {"micro", json_of(kernel.tiles.micro)}};
  return {{"skeleton", kernel.skeleton},
          {"method", kernel.method},
          {"code", kernel.code},
          {"skipped", kernel.skipped},
          {"ops", json_of(kernel.ops)},
          {"extents", kernel.extents},
          {"operand", to_string(kernel.operand)},
          {"tiles", tiles},
          {"reads", kernel.reads},
          {"writes", kernel.writes},
          {"guards", kernel.guards},
          {"refusals", json_of(kernel.refusals)},
          {"operations", kernel.operations},
          {"bytes", kernel.bytes},
          {"tuning", kernel.tuning ? json_of(*kernel.tuning) : Json()}};
}

Json json_of(const PlanInfo& plan) {
  Json kernels = Json::array();
  for (const KernelInfo& kernel : plan.kernels) kernels.push_back(json_of(kernel));
  return {{"target", plan.target},
          {"threads", plan.threads},
          {"sizes", plan.sizes},
          {"assumed", plan.assumed},
          {"scratch_bytes", plan.scratch_bytes},
          {"kernels", kernels}};
}

Json json_of(const Profile& profile) {
  Json kernels = Json::array();
  for (std::size_t i = 0; i < profile.kernels.size(); ++i) {
    const KernelTime& time = profile.kernels[i];
    const KernelInfo& kernel = profile.plan.kernels.at(i);
    kernels.push_back({{"skeleton", kernel.skeleton},
                       {"method", kernel.method},
                       {"ops", json_of(kernel.ops)},
                       {"seconds", time.seconds},
                       {"gflops", time.gflops},
                       {"gigabytes_per_second", time.gigabytes_per_second},
                       {"ceiling_gflops", time.ceiling_gflops},
                       {"ceiling_gigabytes_per_second", time.ceiling_gigabytes_per_second},
                       {"share", time.share}});
  }
  return {{"device", profile.device},
          {"target", profile.plan.target},
          {"sizes", profile.plan.sizes},
          {"calls", profile.calls},
          {"seconds", profile.seconds},
          {"best_seconds", profile.best_seconds},
          {"device_seconds", profile.device_seconds > 0 ? Json(profile.device_seconds) : Json()},
          {"compile_seconds", profile.compile_seconds},
          {"kernels_compiled", profile.kernels_compiled},
          {"kernels", kernels}};
}

}  // namespace

std::string to_json(const PlanInfo& plan) { return text_of(json_of(plan), 2) + "\n"; }
std::string to_json(const Profile& profile) { return text_of(json_of(profile), 2) + "\n"; }

std::string engine::page_json(const PageData& data) {
  Json code = Json::object();
  for (const auto& [stem, artifacts] : data.code) code[stem] = json_of(artifacts);
  const Json layout = Json::parse(data.drawing.layout, nullptr, false);
  const std::string& why = data.drawing.why_no_layout;
  const Json page{{"title", data.title},
                  {"gpu", data.backend == Backend::vulkan},
                  {"plan", json_of(data.plan)},
                  {"profile", data.profile != nullptr ? json_of(*data.profile) : Json()},
                  {"boxes", json_of(data.drawing.boxes)},
                  {"layout", layout.is_object() ? layout : Json()},
                  {"why_no_layout", why.empty() ? "Graphviz failed" : why},
                  {"files", data.files},
                  {"code", code}};
  std::string text;
  for (const char c : text_of(page, -1)) text += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  return text;
}

}  // namespace andon
