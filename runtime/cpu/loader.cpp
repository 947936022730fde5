#include "runtime/cpu/loader.hpp"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include <mutex>
#include <unordered_map>

#include "support/fork_gate.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

namespace orc = llvm::orc;

template <typename T>
T value_of(llvm::Expected<T> result, const std::string& detail = {}) {
  if (!result) {
    fail(ErrorKind::system, "could not load a kernel's code: ", llvm::toString(result.takeError()),
         detail);
  }
  return std::move(*result);
}

/// Each kernel is a library of its own, so that its names are its own and it can be removed alone.
/// The session starts no thread, and resolves no symbol of the process.
class Loader {
 public:
  Loader() : session_(value_of(orc::SelfExecutorProcessControl::Create())), linker_(session_) {
    session_.setErrorReporter(
        [this](llvm::Error error) { reported_ = "; " + llvm::toString(std::move(error)); });
  }

  std::shared_ptr<const LoadedCode> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = loaded_.find(key);
    return found == loaded_.end() ? nullptr : found->second.lock();
  }

  std::shared_ptr<const LoadedCode> load(const std::string& key, const ir::CpuCode& code) {
    // Made before the lock is taken, since an error would run its destructor, which takes the lock.
    const auto library = std::make_shared<Library>(*this, key);
    const std::scoped_lock lock(mutex_);
    reported_.clear();
    library->dylib = &session_.createBareJITDylib(std::to_string(libraries_++));
    if (auto error =
            linker_.add(*library->dylib, llvm::MemoryBuffer::getMemBufferCopy(code.object))) {
      value_of(llvm::Expected<int>(std::move(error)));
    }
    const auto entry = [&](const std::string& name) {
      auto symbol = session_.lookup({library->dylib}, name);
      return value_of(std::move(symbol), reported_).getAddress().toPtr<ir::cpu_abi::Entry>();
    };
    for (int phase = 0; phase < code.phases; ++phase) {
      library->phases.push_back(entry(ir::cpu_abi::phase_symbol(phase)));
    }
    if (code.packs) library->pack = entry(ir::cpu_abi::kPackSymbol);
    loaded_[key] = library;
    return library;
  }

 private:
  struct Library : LoadedCode {
    Library(Loader& owner, std::string name) : loader(owner), key(std::move(name)) {}
    Library(const Library&) = delete;
    Library& operator=(const Library&) = delete;
    ~Library() { loader.unload(*this); }
    Loader& loader;
    std::string key;
    orc::JITDylib* dylib = nullptr;
  };

  void unload(const Library& library) {
    const ForkGate gate;
    const std::scoped_lock lock(mutex_);
    const auto found = loaded_.find(library.key);
    if (found != loaded_.end() && found->second.expired()) loaded_.erase(found);
    if (library.dylib != nullptr) llvm::consumeError(session_.removeJITDylib(*library.dylib));
    session_.getSymbolStringPool()->clearDeadEntries();
  }

  std::mutex mutex_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
  std::unordered_map<std::string, std::weak_ptr<const LoadedCode>> loaded_;
  std::uint64_t libraries_ = 0;
  std::string reported_;
};

/// Never destroyed: the host may hold an Executable in a static object that outlives ours.
Loader& loader() {
  static auto* const instance = new Loader;
  return *instance;
}

}  // namespace

std::shared_ptr<const LoadedCode> load_code(const ir::Code& code) {
  const ForkGate gate;
  if (auto loaded = loader().find(code.key)) return loaded;
  return loader().load(code.key, std::get<ir::CpuCode>(code.binary));
}

}  // namespace andon::runtime
