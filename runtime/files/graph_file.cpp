#include "andon/graph.hpp"
#include "ir/limits.hpp"
#include "ir/strings.hpp"
#include "runtime/files/file_io.hpp"

namespace andon {

Graph Graph::load(const std::string& path) {
  Graph graph = parse(runtime::map_file(path, ir::kMaxTextBytes).bytes, path);
  if (graph.outputs().empty()) {
    ir::fail(ErrorKind::input, path, ": there is no 'output' line; is the file cut short?");
  }
  return graph;
}

void Graph::save(const std::string& path) const { runtime::write_file(path, to_text()); }

}  // namespace andon
