#include "andon/graph.hpp"
#include "support/file_io.hpp"
#include "support/limits.hpp"
#include "support/strings.hpp"

namespace andon {

Graph Graph::load(const std::string& path) {
  Graph graph = parse(map_file(path, kMaxTextBytes).bytes, path);
  if (graph.outputs().empty() && graph.updates().empty()) {
    fail(ErrorKind::input, path, ": there is no 'output' line; is the file cut short?");
  }
  return graph;
}

void Graph::save(const std::string& path) const { write_file(path, to_text()); }

}  // namespace andon
