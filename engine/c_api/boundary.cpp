#include "engine/c_api/boundary.hpp"

#include <optional>

#include "andon/dlpack.hpp"
#include "andon/guard.hpp"
#include "andon/log.hpp"

namespace andon::c_api {
namespace {

/// Holding the exception keeps its message and its report alive, and needs no allocation that
/// could itself fail.
struct Failure {
  std::exception_ptr exception;
  const char* message = "";
  std::optional<andon_report> report;
};
thread_local Failure latest;

andon_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::input: return ANDON_ERROR_INPUT;
    case ErrorKind::index: return ANDON_ERROR_INDEX;
    case ErrorKind::limit: return ANDON_ERROR_LIMIT;
    case ErrorKind::guard: return ANDON_ERROR_GUARD;
    case ErrorKind::device: return ANDON_ERROR_DEVICE;
    case ErrorKind::out_of_memory: return ANDON_ERROR_OUT_OF_MEMORY;
    case ErrorKind::system: return ANDON_ERROR_SYSTEM;
    case ErrorKind::internal: break;
  }
  return ANDON_ERROR_INTERNAL;
}

andon_report view_of(const GuardReport& report) {
  const FaultStep& origin = report.origin;
  return {.kind = to_string(report.kind).data(),  // NOLINT(*-stringview-data-usage): a literal.
          .op = origin.source.op.c_str(),
          .primitive = origin.primitive.c_str(),
          .name = origin.source.name.c_str(),
          .file = origin.source.file.c_str(),
          .line = origin.source.line,
          .index = origin.index.data(),
          .rank = origin.index.size(),
          .operands = report.operands.data(),
          .operand_count = report.operands.size(),
          .cause = report.cause.c_str(),
          .output = report.output.c_str()};
}

}  // namespace

andon_status record_failure() noexcept {
  latest = {std::current_exception(), "internal error: an unknown exception", {}};
  try {
    throw;
  } catch (const GuardError& error) {
    latest.message = error.what();
    latest.report = view_of(error.report());
    return ANDON_ERROR_GUARD;
  } catch (const Error& error) {
    latest.message = error.what();
    return status_of(error.kind());
  } catch (const std::bad_alloc&) {
    latest.message = "out of memory on the host";
    return ANDON_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    latest.message = error.what();
    return ANDON_ERROR_INTERNAL;
  } catch (...) {
    return ANDON_ERROR_INTERNAL;
  }
}

Tensor borrow(const andon_tensor* tensor, std::string_view role, std::string_view name) {
  try {
    if (tensor == nullptr) fail(ErrorKind::input, "it is NULL");
    return from_dlpack(*tensor);
  } catch (const Error& error) {
    fail(error.kind(), role, " '", name, "': ", error.what());
  }
}

andon_dtype to_c(DType dtype) {
  switch (dtype) {
    case f32: return ANDON_F32;
    case f16: return ANDON_F16;
    case bf16: return ANDON_BF16;
    case i32: return ANDON_I32;
    case i64: return ANDON_I64;
    case boolean: return ANDON_BOOL;
    case i8: return ANDON_I8;
    case u8: return ANDON_U8;
  }
  unhandled_enumerator();
}

char* give_text(std::string_view text) {
  char* copy = new char[text.size() + 1]{};
  text.copy(copy, text.size());
  return copy;
}

}  // namespace andon::c_api

const char* andon_last_error() { return andon::c_api::latest.message; }

const andon_report* andon_last_report() {
  const std::optional<andon_report>& report = andon::c_api::latest.report;
  return report ? &*report : nullptr;
}

void andon_text_destroy(char* text) { delete[] text; }  // NOLINT(readability-non-const-parameter)

andon_status andon_set_log_sink(andon_log_sink sink, void* context) {
  return andon::c_api::at_boundary([&] {
    const auto forward = [sink, context](andon::LogLevel level, std::string_view message) {
      sink(static_cast<int>(level), std::string(message).c_str(), context);
    };
    andon::set_log_sink(sink != nullptr ? andon::LogSink(forward) : andon::LogSink());
  });
}
