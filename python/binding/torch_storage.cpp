// PyTorch takes these tensors by DLPack, and never reads through their data pointers. So a pointer
// is a name: the number of a storage in its high bits, and an offset in its low ones. The block
// behind a storage can then be replaced, which is how a result becomes the new value of a tensor
// without a copy.
#include "torch_storage.hpp"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <vector>

#include "andon/dlpack.hpp"
#include "andon/memory.hpp"
#include "pool.hpp"

namespace andon::python {
namespace {

using namespace nb::literals;

constexpr int kOffsetBits = 40;
constexpr std::int64_t kMostStorageBytes = (std::int64_t{1} << kOffsetBits) - 1;
/// So that an address is a positive integer of 64 bits.
constexpr std::size_t kMostStorages = std::size_t{1} << (63 - kOffsetBits);

/// The bytes from a tensor's first element to the end of its last.
std::int64_t spanned_bytes(DType dtype, const Dims& shape, const Dims& strides) {
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
      std::ranges::any_of(strides, [](std::int64_t stride) { return stride < 0; }) ||
      shape.size() != strides.size()) {
    throw Error(ErrorKind::input,
                "a tensor needs a size and a stride for each axis, none negative");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;
  double elements = 1;  // Exact up to the limit, and it can't overflow.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    elements += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
  }
  if (elements * size_of(dtype) > static_cast<double>(kMostStorageBytes)) {
    throw Error(ErrorKind::out_of_memory, "the tensor would take a TiB or more");
  }
  return static_cast<std::int64_t>(elements) * size_of(dtype);
}

std::uint64_t address_of(const DLTensor& view) {
  return reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
}

/// The storages of the process's one device.
class Storages {
 public:
  explicit Storages(const std::string& device) : pool_(device) {
    for (int number = 0; const auto dtype = parse_dtype(to_string(static_cast<DType>(number)));
         ++number) {
      DLManagedTensorVersioned* managed = to_dlpack(Tensor::empty(*dtype, {}));
      types_.push_back(managed->dl_tensor.dtype);
      managed->deleter(managed);
    }
  }

  Pool& pool() { return pool_; }

  nb::object empty(DType dtype, Dims shape, Dims strides) {
    const std::int64_t bytes = spanned_bytes(dtype, shape, strides);
    auto held = std::make_unique<Handover>(this, std::move(shape), std::move(strides));
    held->number = add({pool_.allocate(bytes), bytes});
    held->managed = {
        .version = {DLPACK_MAJOR_VERSION, 0},
        .manager_ctx = held.get(),
        .deleter =
            [](DLManagedTensorVersioned* managed) {
              const std::unique_ptr<Handover> self(static_cast<Handover*>(managed->manager_ctx));
              self->storages->remove(self->number);
            },
        .flags = 0,
        // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads through it.
        .dl_tensor = {.data = reinterpret_cast<void*>(held->number << kOffsetBits),
                      .device = {kDLExtDev, 0},
                      .ndim = static_cast<int>(held->shape.size()),
                      .dtype = types_[static_cast<std::size_t>(dtype)],
                      .shape = held->shape.data(),
                      .strides = held->strides.data(),
                      .byte_offset = 0}};
    void* object = nullptr;
    if (torch_exchange_api().managed_tensor_to_py_object_no_sync(&held.release()->managed,
                                                                 &object) != 0) {
      throw nb::python_error();
    }
    return nb::steal(static_cast<PyObject*>(object));
  }

  Tensor view(const DLTensor& view) {
    const DType dtype = type_of(view.dtype);
    Dims shape(view.shape, view.shape + view.ndim);
    Dims strides = view.strides != nullptr ? Dims(view.strides, view.strides + view.ndim) : Dims{};
    // PyTorch gives a tensor with no elements no address.
    const bool is_empty = std::ranges::count(shape, 0) > 0;
    const std::shared_ptr<const Tensor> block =
        is_empty ? pool_.allocate(0) : block_at(address_of(view));
    const auto offset = static_cast<std::int64_t>(address_of(view) & kMostStorageBytes);
    return reinterpret(*block, dtype, block)
        .view(std::move(shape), std::move(strides), offset / size_of(dtype));
  }

  /// Swaps the memory of two storages, if each has `bytes` from the address given, and nothing
  /// outside PyTorch views either.
  bool exchange(std::uint64_t first, std::uint64_t second, std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto is_whole = [&](std::uint64_t address) {
      const Storage& storage = at(address);
      return (address & kMostStorageBytes) == 0 && storage.bytes == bytes &&
             storage.block.use_count() == 1;
    };
    if (bytes == 0 || !is_whole(first) || !is_whole(second)) return false;
    std::swap(at(first), at(second));
    return true;
  }

 private:
  struct Storage {
    std::shared_ptr<const Tensor> block;
    std::int64_t bytes = 0;
  };
  /// What PyTorch holds for as long as a storage lives.
  struct Handover {
    Storages* storages;
    Dims shape;
    Dims strides;
    std::size_t number = 0;
    DLManagedTensorVersioned managed{};
  };

  DType type_of(DLDataType type) const {
    const auto found = std::ranges::find_if(
        types_, [&](DLDataType each) { return each.code == type.code && each.bits == type.bits; });
    if (found == types_.end()) throw Error(ErrorKind::input, "the device lacks its type");
    return static_cast<DType>(found - types_.begin());
  }

  Storage& at(std::uint64_t address) {
    const std::size_t number = address >> kOffsetBits;
    if (number >= storages_.size() || !storages_[number].block) {
      throw Error(ErrorKind::input, "its memory is not one of Andon's storages");
    }
    return storages_[number];
  }

  std::shared_ptr<const Tensor> block_at(std::uint64_t address) {
    const std::scoped_lock lock(mutex_);
    return at(address).block;
  }

  std::size_t add(Storage storage) {
    const std::scoped_lock lock(mutex_);
    if (unused_.empty()) {
      if (storages_.size() == kMostStorages) {
        throw Error(ErrorKind::out_of_memory, "too many tensors are alive on the device");
      }
      unused_.push_back(storages_.size());
      storages_.emplace_back();
    }
    const std::size_t number = unused_.back();
    unused_.pop_back();
    storages_[number] = std::move(storage);
    return number;
  }

  /// PyTorch calls this from any thread, with or without the GIL.
  void remove(std::size_t number) {
    const std::scoped_lock lock(mutex_);
    storages_[number] = {};
    unused_.push_back(number);
  }

  Pool pool_;
  std::vector<DLDataType> types_;  // By DType.
  std::mutex mutex_;
  std::vector<Storage> storages_{1};  // The first stays empty, so that no address is null.
  std::vector<std::size_t> unused_;
};

/// Never freed, since PyTorch may drop tensors after the interpreter has shut down.
Storages* opened_storages = nullptr;

Storages& the_storages() {
  if (opened_storages == nullptr) {
    throw Error(ErrorKind::input, "it is on a PyTorch device that is not Andon's");
  }
  return *opened_storages;
}

std::string open_storages(const std::string& device) {
  torch_exchange_api();
  const std::string name = without_gil([&] { return Tensor::empty(u8, {0}, device).device(); });
  if (opened_storages == nullptr) opened_storages = new Storages(name);
  return name;
}

nb::dict memory_counts() {
  Pool& pool = the_storages().pool();
  const Pool::Use use = pool.use();
  const MemoryUse total = memory_use(pool.device());
  nb::dict counts;
  counts["allocated"] = use.allocated;
  counts["peak_allocated"] = use.peak_allocated;
  counts["reserved"] = use.reserved;
  counts["total"] = total.bytes;
  counts["peak_total"] = total.peak_bytes;
  counts["uploaded"] = total.uploaded_bytes;
  counts["downloaded"] = total.downloaded_bytes;
  return counts;
}

}  // namespace

Tensor from_torch_storage(const DLTensor& view) { return the_storages().view(view); }

void bind_torch_storage(nb::module_& module) {
  module.def("open_storages", open_storages, "device"_a);
  module.def("empty_on_device", [](DType dtype, Dims shape, Dims strides) {
    return the_storages().empty(dtype, std::move(shape), std::move(strides));
  });
  module.def("exchange_storages",
             [](std::uint64_t first, std::uint64_t second, std::int64_t bytes) {
               return the_storages().exchange(first, second, bytes);
             });
  module.def("restrided", [](nb::handle tensor, Dims shape, Dims strides) {
    return PyTensor{import_tensor(tensor, {"tensor"}).tensor.view(std::move(shape), std::move(strides))};
  });
  module.def("memory_counts", memory_counts);
  module.def("reset_memory_peaks", [] {
    the_storages().pool().reset_peak();
    reset_peak_memory(the_storages().pool().device());
  });
  module.def("release_unused_memory", [] { the_storages().pool().release_unused(); });
  module.def("set_memory_limit",
             [](std::int64_t bytes) { the_storages().pool().set_limit(bytes); });
}

}  // namespace andon::python
