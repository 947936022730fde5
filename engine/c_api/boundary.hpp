// What the C API's functions share: their handles, argument checks, and turning exceptions into
// status codes.
#pragma once

#include <deque>
#include <span>
#include <string_view>

#include "andon/andon.h"
#include "andon/graph.hpp"
#include "support/float_state.hpp"
#include "support/strings.hpp"

// NOLINTBEGIN(readability-identifier-naming): the C header names these.
struct andon_value {
  andon::Operand operand;
};

struct andon_graph {
  andon::Graph graph;
  std::deque<andon_value> values{};  // A deque never moves its elements.
};
// NOLINTEND(readability-identifier-naming)

namespace andon::c_api {

/// Keeps the exception being handled as this thread's latest failure.
andon_status record_failure() noexcept;

/// Runs `body` in the default floating-point state, and turns an exception into a status.
template <typename Body>
andon_status at_boundary(Body body) noexcept {
  const DefaultFloatState float_state;
  try {
    body();
    return ANDON_OK;
  } catch (...) {
    return record_failure();
  }
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::input, "the argument '", name, "' is NULL");
  return pointer;
}

template <typename T>
std::span<T> array(T* first, std::size_t count, std::string_view name) {
  return {count == 0 ? first : required(first, name), count};
}

/// Views the caller's tensor without owning it. An error names the tensor: "input 'x': ...".
Tensor borrow(const andon_tensor* tensor, std::string_view role, std::string_view name);

/// Copies `text` for the caller, who releases it with `andon_text_destroy`.
char* give_text(std::string_view text);

andon_dtype to_c(DType dtype);

}  // namespace andon::c_api
