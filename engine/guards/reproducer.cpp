// Writes and reads reproducer folders. People keep them, so every version of the layout must stay
// readable.
#include "engine/guards/reproducer.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "andon/files.hpp"
#include "andon/reproducer.hpp"
#include "engine/bind.hpp"
#include "support/file_io.hpp"
#include "support/strings.hpp"

namespace andon {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr const char* kManifest = "reproducer.json";
constexpr const char* kGraph = "graph.andon";
constexpr const char* kTensors = "tensors.safetensors";
constexpr const char* kReport = "report.txt";
constexpr std::string_view kPrefix = "trip-";
constexpr std::int64_t kMaxManifestBytes = 1 << 20;

fs::path numbered(const fs::path& parent, std::int64_t number) {
  return parent / cat(kPrefix, number);
}

bool is_complete(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kManifest, ignored);
}

/// The highest number among the complete reproducers in `parent`, or 0.
std::int64_t newest(const fs::path& parent) {
  std::int32_t highest = 0;
  std::error_code error;
  for (fs::directory_iterator at(parent, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    if (!name.starts_with(kPrefix) || !is_complete(at->path())) continue;
    std::int32_t number = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
    highest = std::max(highest, number);
  }
  return highest;
}

/// Creates the next numbered folder. Creation is atomic, so no two threads or processes get the
/// same one.
fs::path claim_folder(const fs::path& parent) {
  make_directories(parent);
  for (std::int64_t number = newest(parent) + 1;; ++number) {
    fs::path folder = numbered(parent, number);
    std::error_code error;
    if (fs::create_directory(folder, error)) return folder;
    if (error && error != std::errc::file_exists) {
      fail(ErrorKind::system, "can't create ", folder.string(), ": ", error.message());
    }
  }
}

void write_contents(const fs::path& folder, const engine::FinishedCall& call,
                    const Options& options, const std::string& message) {
  const ir::Graph& graph = call.original;
  TensorMap tensors;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    tensors[graph[graph.inputs[i]].name] = call.inputs[i].to("cpu");
  }
  for (std::size_t i = 0; i < call.weights.size(); ++i) {
    tensors[graph[graph.weights[i]].name] = call.weights[i].to("cpu");
  }
  write_file(folder / kGraph, ir::print(graph));
  save_safetensors(folder / kTensors, tensors);
  write_file(folder / kReport, message + '\n');

  // The call's sizes also hold its tensors' strides, which the saved copies don't keep.
  SizeValues sizes;
  for (const std::string& name : engine::size_names(graph)) sizes[name] = call.sizes.at(name);
  const Json manifest{{"version", kVersion},
                      {"guard", to_string(options.guard)},
                      {"precision", to_string(options.precision)},
                      {"epsilon", options.epsilon},
                      {"sample_rate", options.sample_rate},
                      {"sizes", sizes},
                      {"device", options.device},
                      {"target", options.target}};
  // The manifest is written last, and so marks the folder as complete.
  write_file(folder / kManifest,
             manifest.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

template <typename T>
T field(const Json& manifest, const char* name) {
  try {
    return manifest.at(name).get<T>();
  } catch (const Json::exception&) {
    fail(ErrorKind::input, "its field '", name, "' is missing, or of the wrong type");
  }
}

Options read_options(const std::string& path) {
  const FileBytes file = map_file(path, kMaxManifestBytes);
  try {
    const Json manifest = Json::parse(file.bytes);
    const auto version = field<std::int64_t>(manifest, "version");
    if (version != kVersion) {
      fail(ErrorKind::input, "it is of version ", version, ", and this Andon reads version ",
           kVersion);
    }
    Options options;
    options.guard = parse_guard_mode(field<std::string>(manifest, "guard"));
    options.precision = parse_precision(field<std::string>(manifest, "precision"));
    options.epsilon = field<double>(manifest, "epsilon");
    options.sample_rate = field<std::int64_t>(manifest, "sample_rate");
    options.sizes = field<SizeValues>(manifest, "sizes");
    return options;
  } catch (const Json::exception& error) {
    fail(ErrorKind::input, path, ": not a reproducer's manifest: ", error.what());
  } catch (const Error& error) {
    fail(error.kind(), path, ": ", error.what());
  }
}

TensorMap tensors_for(const std::vector<Port>& ports, const TensorMap& saved,
                      const std::string& path) {
  TensorMap tensors;
  for (const Port& port : ports) {
    const auto found = saved.find(port.name);
    if (found == saved.end()) fail(ErrorKind::input, path, ": no tensor '", port.name, "'");
    tensors.insert(*found);
  }
  return tensors;
}

}  // namespace

std::string engine::guards::save_reproducer(const FinishedCall& call, const Options& options,
                                            const std::string& message) {
  const fs::path folder = claim_folder(options.reproducer_dir);
  try {
    write_contents(folder, call, options, message);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
    throw;
  }
  return folder;
}

Reproducer load_reproducer(const std::string& folder) {
  fs::path path = folder;
  if (!is_complete(path)) path = numbered(path, newest(path));
  if (!is_complete(path)) {
    fail(ErrorKind::input, folder, ": not a reproducer: it has no ", kManifest);
  }
  Reproducer reproducer;
  reproducer.options = read_options(path / kManifest);
  reproducer.graph = Graph::load(path / kGraph);
  const TensorMap saved = load_safetensors(path / kTensors);
  reproducer.inputs = tensors_for(reproducer.graph.inputs(), saved, path / kTensors);
  reproducer.weights = tensors_for(reproducer.graph.weights(), saved, path / kTensors);
  return reproducer;
}

}  // namespace andon
