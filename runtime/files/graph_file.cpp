#include "andon/graph.hpp"
#include "ir/text/parse.hpp"
#include "runtime/files/file_io.hpp"

namespace andon {

Graph Graph::load(const std::string& path) {
  return parse(runtime::map_file(path, ir::kMaxTextBytes).bytes, path);
}

void Graph::save(const std::string& path) const { runtime::write_file(path, to_text()); }

}  // namespace andon
