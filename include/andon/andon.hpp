// The whole C++ API.
#pragma once

#include "andon/cache.hpp"
#include "andon/dtype.hpp"
#include "andon/error.hpp"
#include "andon/executable.hpp"
#include "andon/files.hpp"
#include "andon/graph.hpp"
#include "andon/guard.hpp"
#include "andon/inspect.hpp"
#include "andon/log.hpp"
#include "andon/op_table.hpp"
#include "andon/ops.hpp"
#include "andon/options.hpp"
#include "andon/size.hpp"
#include "andon/target.hpp"
#include "andon/tensor.hpp"
#include "andon/tiles.hpp"
