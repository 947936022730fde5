// The exception that Andon throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace andon {

enum class ErrorKind : std::uint8_t {
  input,          ///< A graph, option, tensor or file that can't be right.
  index,          ///< An index tensor points outside the axis that it selects from.
  limit,          ///< Valid, but past a stated limit of Andon or of the device.
  guard,          ///< A guard tripped; the exception is a GuardError.
  device,         ///< No such device, a driver's failure, or a lost device.
  out_of_memory,  ///< On the host or on the device.
  system,         ///< The operating system refused, as when an output can't be written.
  internal,       ///< A fault in Andon itself.
};

/// Every failure that Andon reports. The message says what, where, and what was expected.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace andon
