// What a host program could observe of its own process.
#pragma once

#include <cstdint>
#include <functional>

namespace andon::test {

/// Calls of malloc and its kin so far, on any thread. They are not counted under a sanitizer.
std::int64_t allocations();
std::int64_t resident_bytes();
/// Executable memory that no file on disk backs.
std::int64_t generated_code_bytes();
/// Whether `work` returns true in a forked child, which is stopped if it hangs.
bool holds_in_a_child(const std::function<bool()>& work);

}  // namespace andon::test
