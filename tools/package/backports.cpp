// What the package's binaries need of libstdc++, and GCC 8's doesn't export. bundle.py builds this
// into a small library, and has them take these symbols from there. The rest of the C++ runtime is
// the system's, so a program and Andon share one heap and one state for exceptions.
#include <cxxabi.h>
#include <pthread.h>

#include <condition_variable>
#include <exception>
#include <ios>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

// NOLINTBEGIN(*-reserved-identifier, cert-dcl*): these are the standard library's names.
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

void std::__throw_bad_array_new_length() { throw std::bad_array_new_length(); }

// A copy shares the message, so it costs no more than a move.
std::runtime_error::runtime_error(runtime_error&& other) noexcept : runtime_error(other) {}
std::logic_error::logic_error(logic_error&& other) noexcept : logic_error(other) {}

void std::condition_variable::wait(std::unique_lock<std::mutex>& lock) {
  pthread_cond_wait(native_handle(), lock.mutex()->native_handle());
}

// Newer headers count an exception's references inline. Older libraries do so only inside the copy
// constructor and the destructor, which every version still exports.
void copy_pointer(void* to, const void* from) asm("_ZNSt15__exception_ptr13exception_ptrC1ERKS0_");
void destroy_pointer(void* pointer) asm("_ZNSt15__exception_ptr13exception_ptrD1Ev");

void std::__exception_ptr::exception_ptr::_M_addref() noexcept {
  void* never_destroyed = nullptr;
  copy_pointer(static_cast<void*>(&never_destroyed), this);
}

void std::__exception_ptr::exception_ptr::_M_release() noexcept { destroy_pointer(this); }

// Newer libraries construct std::cout and its kin by themselves, and <iostream> only refers to this
// function to say that it relies on that. Older ones need the object below.
namespace std {
void ios_base_library_init() {}
}  // namespace std
const std::ios_base::Init standard_streams;

template void std::string::_M_replace_cold(char*, size_type, const char*, size_type, size_type);
template void std::string::reserve();
template std::ostringstream::basic_ostringstream();
template std::stringstream::basic_stringstream();
template std::string std::ostringstream::str() const&;
template std::string std::stringstream::str() const&;
// NOLINTEND(*-reserved-identifier, cert-dcl*)
