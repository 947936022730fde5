#include "tests/support/fenced.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "runtime/strided.hpp"
#include "support/checked.hpp"
#include "support/strings.hpp"
#include "tests/support/tensors.hpp"

namespace andon::test {
namespace {

constexpr std::byte kSentinel{0xff};
constexpr std::int64_t kAlignment = 16;
constexpr std::int64_t kDeviceMargin = 1024;

/// For a float, a NaN that no arithmetic makes; for a bool, neither true nor false.
std::uint64_t poison(DType dtype) {
  switch (dtype) {
    case f32: return 0x7fd5a5a5;
    case f16: return 0x7f5a;
    case bf16: return 0x7fd3;
    case i32:
    case i64:
    case i8:
    case u8:
    case boolean: return 0x5ac35ac35ac35a5a;
  }
  unhandled_enumerator();
}

/// Whole pages between two unreadable ones.
Tensor between_unreadable_pages(DType dtype, std::int64_t bytes, std::int64_t page) {
  const std::shared_ptr<std::byte> mapping = sparse_mapping(bytes + 2 * page);
  for (const std::int64_t offset : {std::int64_t{0}, page + bytes}) {
    if (mprotect(mapping.get() + offset, page, PROT_NONE) != 0) {
      throw std::system_error(errno, std::generic_category(), "mprotect");
    }
  }
  return Tensor::wrap(mapping.get() + page, dtype, {bytes / size_of(dtype)}, {}, mapping);
}

TensorMap run_once(const Executable& executable, const TensorMap& inputs, const TensorMap& like,
                   const Placing& placing, Fence fence) {
  std::map<std::string, Fenced> fenced_inputs;
  std::map<std::string, Fenced> fenced_outputs;
  TensorMap given_inputs;
  TensorMap given_outputs;
  for (const auto& [name, tensor] : inputs) {
    const auto entry = fenced_inputs.try_emplace(name, tensor, fence, placing.shifted).first;
    given_inputs[name] = entry->second.tensor();
  }
  const auto is_updated = [&](const std::string& name) {
    return std::ranges::count(executable.updates(), name, &Port::name) > 0;
  };
  for (const auto& [name, tensor] : like) {
    if (is_updated(name)) continue;
    const auto strides = placing.output_strides.find(name);
    const Fenced fenced(tensor.dtype(), tensor.shape(),
                        strides != placing.output_strides.end() ? strides->second : Dims{}, fence,
                        placing.shifted);
    given_outputs[name] = fenced.tensor();
    fenced_outputs.emplace(name, fenced);
  }
  executable(given_inputs, given_outputs, placing.sizes);

  TensorMap results;
  for (const auto& [name, fenced] : fenced_inputs) {
    if (is_updated(name)) {
      results[name] = fenced.result(name);
    } else {
      EXPECT_TRUE(fenced.untouched()) << "input '" << name << "' was written";
    }
  }
  for (const auto& [name, fenced] : fenced_outputs) results[name] = fenced.result(name);
  return results;
}

}  // namespace

std::shared_ptr<std::byte> sparse_mapping(std::int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<std::byte*>(start), [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

Fenced::Fenced(DType dtype, const Dims& shape, const Dims& strides, Fence fence, bool shifted) {
  place(dtype, shape, strides.empty() ? runtime::row_major_strides(shape) : strides, nullptr, fence,
        shifted);
}

Fenced::Fenced(const Tensor& source, Fence fence, bool shifted) {
  const Tensor dense = source.contiguous();
  place(source.dtype(), source.shape(), source.strides(), &dense, fence, shifted);
}

void Fenced::place(DType dtype, const Dims& shape, const Dims& strides, const Tensor* source,
                   Fence fence, bool shifted) {
  const std::int64_t width = size_of(dtype);
  poisoned_ = source == nullptr;
  offsets_ = element_offsets(shape, strides);
  const std::int64_t below = offsets_.empty() ? 0 : -std::ranges::min(offsets_) * width;
  const std::int64_t above = offsets_.empty() ? 0 : (std::ranges::max(offsets_) + 1) * width;

  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::int64_t margin = fence == Fence::device ? kDeviceMargin : 0;
  const std::int64_t bytes = round_up(below + above + 2 * (kAlignment + margin), page);
  std::int64_t first = fence == Fence::after ? bytes - above : margin + below;
  while ((first % kAlignment != 0) != shifted) first += fence == Fence::after ? -width : width;

  image_.assign(bytes, kSentinel);
  const std::uint64_t poisoned = poison(dtype);
  const auto* from = source != nullptr ? static_cast<const std::byte*>(source->data())
                                       : reinterpret_cast<const std::byte*>(&poisoned);
  for (std::int64_t& offset : offsets_) {
    offset = first + offset * width;
    std::memcpy(&image_[offset], from, width);
    if (source != nullptr) from += width;
  }
  const Tensor image = Tensor::wrap(image_.data(), dtype, {bytes / width});
  whole_ = fence == Fence::device ? Tensor::empty(dtype, image.shape(), "vulkan")
                                  : between_unreadable_pages(dtype, bytes, page);
  if (whole_.on_host()) {
    std::ranges::copy(image_, static_cast<std::byte*>(whole_.data()));
  } else {
    whole_.copy_from(image);
  }
  tensor_ = whole_.view(shape, strides, offsets_.empty() ? 0 : first / width);
}

std::vector<std::byte> Fenced::read() const {
  const Tensor host = whole_.to("cpu");
  const auto* data = static_cast<const std::byte*>(host.data());
  return {data, data + image_.size()};
}

bool Fenced::untouched() const { return read() == image_; }

Tensor Fenced::result(const std::string& name) const {
  std::vector<std::byte> now = read();
  Tensor dense = Tensor::empty(tensor_.dtype(), tensor_.shape());
  const std::int64_t width = size_of(dense.dtype());
  auto* to = static_cast<std::byte*>(dense.data());
  std::int64_t unwritten = 0;
  std::int64_t bad_bools = 0;
  for (const std::int64_t offset : offsets_) {
    if (poisoned_ && std::memcmp(&now[offset], &image_[offset], width) == 0) ++unwritten;
    if (dense.dtype() == boolean && now[offset] > std::byte{1}) ++bad_bools;
    to = std::copy_n(&now[offset], width, to);
    std::copy_n(&image_[offset], width, &now[offset]);
  }
  // Every byte is a likely value of i8 and u8, so there only the comparison of values can tell.
  if (!is_integer(dense.dtype()) || width > 1) {
    EXPECT_EQ(unwritten, 0) << "elements of output '" << name << "' still hold their poison";
  }
  EXPECT_EQ(bad_bools, 0) << "elements of output '" << name << "' are neither 0 nor 1";
  EXPECT_TRUE(now == image_) << "memory outside output '" << name << "' was written";
  return dense;
}

TensorMap run_fenced(const Executable& executable, const TensorMap& inputs, const TensorMap& like,
                     const Placing& placing) {
  const bool on_vulkan = executable.device().starts_with("vulkan");
  TensorMap results =
      run_once(executable, inputs, like, placing, on_vulkan ? Fence::device : Fence::after);
  // A host tensor is made row-major and aligned on its way to a GPU. Unless it was so already, a
  // second run from the host would compile other kernels.
  const bool plain =
      !placing.shifted && placing.output_strides.empty() &&
      std::ranges::all_of(inputs, [](const auto& input) { return input.second.is_contiguous(); });
  if (on_vulkan && !plain) return results;
  const Fence other = on_vulkan ? Fence::after : Fence::before;
  for (const auto& [name, again] : run_once(executable, inputs, like, placing, other)) {
    EXPECT_TRUE(matches(again, results[name])) << "two runs disagree on output '" << name << "'";
  }
  return results;
}

}  // namespace andon::test
