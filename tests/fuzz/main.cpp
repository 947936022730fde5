// libFuzzer's entry point. ANDON_CHECK is one of the functions of properties.hpp, whose exception
// ends the process.
#include <cstddef>
#include <cstdint>

#include "andon/log.hpp"
#include "tests/files/properties.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  andon::set_log_level(andon::LogLevel::off);
  andon::test::ANDON_CHECK({reinterpret_cast<const char*>(data), size});
  return 0;
}
