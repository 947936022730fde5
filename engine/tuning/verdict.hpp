// The outcome of tuning one kernel: which requests it stands for, how it is kept on disk, and which
// schedule it gives them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "andon/inspect.hpp"
#include "codegen/schedule.hpp"

namespace andon::engine {

struct Verdict {
  Tuning tuning;
  std::string code;  ///< A digest of the winner's variant: the code whose results were checked.
};

Dims extents_of(const codegen::ScheduleRequest& request);
std::string digest_of_code(const codegen::Schedule& schedule);

/// Requests share a verdict if they have the same device, kernel and default code, and their
/// extents round up to the same powers of two. `device` is any text that tells devices apart.
std::string verdict_key(std::string_view device, const codegen::ScheduleRequest& request,
                        const codegen::Schedule& usual);

std::optional<Verdict> load_verdict(const std::string& key);
void store_verdict(const std::string& key, const Verdict& verdict);

/// The request's candidate that has the winner's code, and is otherwise most like it. A candidate
/// is valid only at the sizes that it was listed for, so the winner itself is never carried over.
/// Where none has that code, the result is `usual`.
codegen::Schedule apply_verdict(const std::shared_ptr<const Verdict>& verdict,
                                const codegen::ScheduleRequest& request, codegen::Schedule usual);

}  // namespace andon::engine
