#include "codegen/lowering/layout.hpp"

#include "support/strings.hpp"

namespace andon::codegen {

std::string stride_name(int port, int axis) { return cat("#stride ", port, '.', axis); }

}  // namespace andon::codegen
