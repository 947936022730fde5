#include "runtime/quantized.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "andon/quantize.hpp"
#include "runtime/backend.hpp"
#include "runtime/cpu/thread_pool.hpp"
#include "runtime/device_memory.hpp"
#include "runtime/strided.hpp"
#include "support/checked.hpp"
#include "support/float_state.hpp"
#include "support/strings.hpp"

namespace andon::runtime {
namespace {

/// A job of this many elements takes about a millisecond.
constexpr std::int64_t kJobElements = 1 << 20;

std::int64_t row_count(const Dims& shape) {
  return checked_product(std::span(shape).first(shape.size() - 1));
}

const Quantization& quantization_of(const Tensor& tensor) {
  const Quantization* found = TensorAccess::quantization(tensor);
  if (found == nullptr) {
    fail(ErrorKind::input, "the tensor ", tensor.dtype(), tensor.shape(), " is not quantised");
  }
  return *found;
}

const std::uint8_t* first_block(const Tensor& tensor) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it was a pointer.
  return reinterpret_cast<const std::uint8_t*>(TensorAccess::address(tensor));
}

/// Calls `job(first, end)` in parallel over `count` items of `elements` each.
template <typename Job>
void in_jobs(std::int64_t count, std::int64_t elements, int threads, const Job& job) {
  const std::int64_t each = ceil_div(kJobElements, std::max<std::int64_t>(elements, 1));
  run_jobs(ceil_div(count, each), threads, [&](std::size_t number) {
    const DefaultFloatState float_state;
    const auto first = static_cast<std::int64_t>(number) * each;
    job(first, std::min(first + each, count));
  });
}

/// Takes the whole pages from `begin` up to `end` out of the process's memory.
void drop_pages(const std::uint8_t* begin, const std::uint8_t* end) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  begin += -reinterpret_cast<std::uintptr_t>(begin) % page;
  end -= reinterpret_cast<std::uintptr_t>(end) % page;
  if (begin < end) madvise(const_cast<std::uint8_t*>(begin), end - begin, MADV_DONTNEED);
}

void check_rows(const ir::BlockFormat& format, const Dims& shape) {
  if (shape.empty()) fail(ErrorKind::input, "a tensor of rank 0 can't be ", format.name);
  if (!format.has_partial_blocks && shape.back() % format.block_size != 0) {
    fail(ErrorKind::input, format.name, " has blocks of ", format.block_size,
         " elements, which don't divide the last axis of ", shape);
  }
}

ir::BlockFormatPtr format_called(std::string_view name, bool to_quantize) {
  ir::BlockFormatPtr format = ir::find_block_format(name);
  if (format && (!to_quantize || format->quantize != nullptr)) return format;
  std::string names;
  for (const ir::BlockFormatPtr& known : ir::block_formats()) {
    if (!to_quantize || known->quantize != nullptr)
      names += cat(names.empty() ? "" : ", ", known->name);
  }
  fail(ErrorKind::input, "the format '", name, "' is not one that Andon ",
       to_quantize ? "rounds to" : "reads", "; there are ", names);
}

}  // namespace

Tensor wrap_blocks(std::span<const std::byte> blocks, Quantization quantization, Dims shape,
                   std::shared_ptr<const void> owner) {
  const ir::BlockFormat& format = *quantization.format;
  Tensor tensor = Tensor::wrap(blocks.data(), f32, std::move(shape), {}, std::move(owner));
  check_rows(format, tensor.shape());
  const std::int64_t bytes =
      checked_mul(row_count(tensor.shape()), format.row_bytes(tensor.shape().back()));
  if (std::ssize(blocks) != bytes) {
    fail(ErrorKind::input, format.name, tensor.shape(), " takes ", bytes, " bytes, and was given ",
         blocks.size());
  }
  TensorAccess::set_quantization(tensor, std::make_shared<Quantization>(std::move(quantization)));
  return tensor;
}

Tensor dequantize_rows(const Tensor& quantized, std::int64_t first, std::int64_t end) {
  const ir::BlockFormat& format = *quantization_of(quantized).format;
  const std::int64_t length = quantized.shape().back();
  Tensor values = Tensor::empty(f32, {end - first, length});
  if (length == 0) return values;
  in_jobs(end - first, length, default_thread_count(), [&](std::int64_t from, std::int64_t to) {
    ir::BlockReader reader(format, length);
    for (std::int64_t row = from; row < to; ++row) {
      reader.read_row(first_block(quantized) + (first + row) * format.row_bytes(length));
      reader.values(std::span(static_cast<float*>(values.data()) + row * length, length));
    }
  });
  return values;
}

Tensor dequantize(const Tensor& quantized) {
  return dequantize_rows(quantized, 0, row_count(quantized.shape())).view(quantized.shape());
}

ir::PackedBlocksPtr packed_layout(const Tensor& quantized, int tile_rows) {
  auto layout = std::make_shared<ir::PackedBlocks>(quantization_of(quantized).format,
                                                   row_count(quantized.shape()),
                                                   quantized.shape().back(), tile_rows);
  // A GPU's tiles have one row, and its kernels gain nothing from small steps.
  if (tile_rows > 1) layout->examine(first_block(quantized));
  return layout;
}

Tensor repack(const Tensor& quantized, const ir::PackedBlocks& layout, int device, int threads) {
  Tensor packed = TensorAccess::allocate(boolean, {layout.bytes()}, device);
  const std::int64_t tile_bytes = layout.tile_rows * layout.row_bytes();
  const std::int64_t stored_bytes = layout.format->row_bytes(layout.length);
  // It goes a batch at a time, so that neither the file's pages nor a copy on the way to a device
  // add much to the peak of memory.
  constexpr std::int64_t kBatchBytes = 8 << 20;
  const std::int64_t batch = std::min(ceil_div(kBatchBytes, tile_bytes), layout.tiles());
  const Tensor staged = device < 0 ? Tensor() : Tensor::empty(boolean, {batch * tile_bytes});
  for (std::int64_t first = 0; first < layout.tiles(); first += batch) {
    const std::int64_t count = std::min(batch, layout.tiles() - first);
    const Tensor part = packed.view({count * tile_bytes}, {}, first * tile_bytes);
    const Tensor on_host = device < 0 ? part : staged.view(part.shape());
    const std::int64_t row = first * layout.tile_rows;
    const std::int64_t rows = std::min(count * layout.tile_rows, layout.rows - row);
    const ir::PackedBlocks rows_of_batch(layout.format, rows, layout.length, layout.tile_rows);
    const std::uint8_t* blocks = first_block(quantized) + row * stored_bytes;
    in_jobs(count, layout.tile_rows * layout.length, threads,
            [&](std::int64_t from, std::int64_t to) {
              rows_of_batch.pack(blocks, from, to, static_cast<std::uint8_t*>(on_host.data()));
            });
    if (device >= 0) part.copy_from(on_host);
    if (quantization_of(quantized).is_mapped) drop_pages(blocks, blocks + rows * stored_bytes);
  }
  return packed;
}

}  // namespace andon::runtime

namespace andon {

Tensor from_blocks(std::span<const std::byte> blocks, std::string_view format, Dims shape,
                   std::shared_ptr<const void> owner) {
  return runtime::wrap_blocks(blocks, {runtime::format_called(format, false)}, std::move(shape),
                              std::move(owner));
}

std::span<const std::byte> blocks_of(const Tensor& quantized) {
  const ir::BlockFormat& format = *runtime::quantization_of(quantized).format;
  return std::as_bytes(std::span(
      runtime::first_block(quantized),
      runtime::row_count(quantized.shape()) * format.row_bytes(quantized.shape().back())));
}

std::vector<std::string> quantization_formats() {
  std::vector<std::string> names;
  for (const ir::BlockFormatPtr& format : ir::block_formats()) names.push_back(format->name);
  return names;
}

Tensor quantize(const Tensor& values, std::string_view format) {
  const ir::BlockFormatPtr how = runtime::format_called(format, true);
  if (!is_float(values.dtype())) {
    fail(ErrorKind::input, "quantize takes floats, and was given ", values.dtype(), values.shape());
  }
  const Tensor floats = values.astype(f32).to("cpu").contiguous();
  runtime::check_rows(*how, floats.shape());
  const std::int64_t count = floats.size() / how->block_size;
  const auto blocks = std::make_shared<Tensor>(Tensor::empty(u8, {count * how->block_bytes}));
  const auto* from = static_cast<const float*>(floats.data());
  const auto refuse = [&](std::int64_t position, std::string_view why) {
    fail(ErrorKind::input, "can't quantise to ", format, ": the element at ",
         runtime::index_at(floats, position), " is ", from[position], why);
  };
  const auto round_blocks = [&](std::int64_t first, std::int64_t end) {
    ir::BlockReader reader(*how, how->block_size);
    for (std::int64_t block = first; block < end; ++block) {
      const std::span given(from + block * how->block_size, how->block_size);
      std::size_t largest = 0;
      for (std::size_t i = 0; i < given.size(); ++i) {
        if (!std::isfinite(given[i])) refuse(&given[i] - from, "");
        if (std::abs(given[i]) > std::abs(given[largest])) largest = i;
      }
      auto* to = static_cast<std::uint8_t*>(blocks->data()) + block * how->block_bytes;
      how->quantize(given.data(), to);
      float first_value = 0;
      reader.read_row(to);
      reader.values({&first_value, 1});
      if (!std::isfinite(first_value))
        refuse(&given[largest] - from, ", which overflows its scale");
    }
  };
  runtime::in_jobs(count, how->block_size, runtime::default_thread_count(), round_blocks);
  const std::span bytes(static_cast<const std::byte*>(blocks->data()), blocks->size());
  return runtime::wrap_blocks(bytes, {how}, floats.shape(), blocks);
}

}  // namespace andon
