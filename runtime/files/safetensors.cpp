// A .safetensors file: the header's length in eight bytes, the header, then the tensors' bytes.
// The format has no quantised types, so such a tensor is stored as U8 with a row of blocks along
// its last axis, and the metadata gives its format and shape: "q4_0[512, 2048]".
#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "andon/files.hpp"
#include "andon/quantize.hpp"
#include "ir/types/dtype.hpp"
#include "runtime/files/safetensors_header.hpp"
#include "runtime/files/tensor_files.hpp"
#include "runtime/quantized.hpp"
#include "support/log.hpp"
#include "support/strings.hpp"

namespace andon {
namespace runtime {
namespace {

using Entry = SafetensorsEntry;

constexpr int kLengthBytes = 8;

// Takes the header off `bytes`.
std::string_view take_header(std::string_view& bytes) {
  const std::size_t brace = bytes.find_first_not_of(" \t\r\n", kLengthBytes);
  const std::uint64_t length =
      brace == std::string_view::npos ? 0 : little_endian(bytes.substr(0, kLengthBytes));
  if (length == 0 || bytes[brace] != '{') refuse("not a .safetensors file", mistaken_format(bytes));
  if (length > kMaxSafetensorsHeaderBytes) {
    fail(ErrorKind::limit, "a header of ", std::to_string(length), " bytes is past the limit of ",
         kMaxSafetensorsHeaderBytes);
  }
  bytes.remove_prefix(kLengthBytes);
  if (length > bytes.size()) refuse("the file is cut short, within its header");
  return std::exchange(bytes, bytes.substr(length)).substr(0, length);
}

// Sorts the entries by their place in the file.
void check_layout(std::vector<Entry>& entries, std::int64_t available) {
  std::ranges::stable_sort(entries, {}, &Entry::offsets);
  const Entry* before = nullptr;
  for (const Entry& entry : entries) {
    const std::int64_t begin = entry.offsets[0];
    const std::int64_t end = entry.offsets[1];
    if (begin > end)
      refuse("tensor '", entry.name, "': its offsets ", entry.offsets, " are reversed");
    if (end > available) {
      refuse("tensor '", entry.name, "': the file is cut short: the tensor ends at byte ", end,
             " of the data, and there are ", available);
    }
    if (begin == end) continue;
    if (before != nullptr && begin < before->offsets[1]) {
      refuse("tensor '", entry.name, "': its bytes overlap those of '", before->name, '\'');
    }
    before = &entry;
  }
}

/// The shape of a quantised tensor's bytes.
Dims shape_of_blocks(const ir::BlockFormat& format, Dims shape) {
  shape.back() = format.row_bytes(shape.back());
  return shape;
}

/// The entry for a contiguous tensor on the host, without its offsets.
Entry entry_for(std::string_view name, const Tensor& tensor) {
  Entry entry{std::string(name), std::string(ir::traits(tensor.dtype()).safetensors_name),
              tensor.shape()};
  if (!tensor.quantization().empty()) {
    entry.dtype = ir::traits(u8).safetensors_name;
    entry.shape = shape_of_blocks(*ir::find_block_format(tensor.quantization()), tensor.shape());
    entry.quantization = cat(tensor.quantization(), tensor.shape());
  }
  return entry;
}

class Reader {
 public:
  Reader(const FileBytes& file, const std::string& path) : file_(file), path_(path) {}

  TensorMap read(std::set<std::string>* skipped) {
    std::string_view data = file_.bytes;
    std::vector<Entry> entries = parse_safetensors_header(take_header(data));
    check_layout(entries, std::ssize(data));
    TensorMap tensors;
    std::size_t used = 0;
    for (const Entry& entry : entries) {
      const auto begin = static_cast<std::size_t>(entry.offsets[0]);
      const auto end = static_cast<std::size_t>(entry.offsets[1]);
      used = std::max(used, end);
      try {
        const Tensor tensor = read_tensor(entry, data.substr(begin, end - begin));
        if (!tensor.defined() && skipped != nullptr) skipped->insert(entry.name);
        if (tensor.defined() && !tensors.emplace(entry.name, tensor).second)
          refuse("it is listed twice");
      } catch (const Error& error) {
        fail(error.kind(), "tensor '", entry.name, "': ", error.what());
      }
    }
    if (used < data.size()) {
      log(LogLevel::warn,
          cat(path_, ": ", data.size() - used, " bytes after the last tensor are ignored"));
    }
    warn(narrowed_, "converted from F64 to f32");
    warn(left_out_, "left out, for a type that Andon lacks");
    return tensors;
  }

 private:
  Tensor read_tensor(const Entry& entry, std::string_view bytes) {
    if (!entry.quantization.empty()) return read_quantized(entry, bytes);
    const std::span<const DType> types = ir::all_dtypes();
    const auto known = std::ranges::find(
        types, entry.dtype, [](DType type) { return ir::traits(type).safetensors_name; });
    const bool doubles = entry.dtype == "F64";
    if (known == types.end() && !doubles) return leave_out(entry);
    const DType dtype = doubles ? f32 : *known;
    const StoredType stored = doubles ? StoredType{.bytes = 8} : StoredType::of(dtype);
    if (const std::int64_t needed = stored_bytes(entry.shape, stored.bytes);
        needed != std::ssize(bytes)) {
      refuse(entry.dtype, entry.shape, " takes ", needed, " bytes, and its offsets cover ",
             bytes.size());
    }
    if (doubles) return narrow(entry, bytes, stored);
    // Callers may rely on aligned elements, and kernels on bools that are 0 or 1.
    const bool in_place = dtype == boolean
                              ? std::ranges::all_of(bytes, [](char c) { return c == 0 || c == 1; })
                              : reinterpret_cast<std::uintptr_t>(bytes.data()) % stored.bytes == 0;
    if (in_place) return Tensor::wrap(bytes.data(), dtype, entry.shape, {}, file_.owner);
    return convert_elements(bytes, stored, dtype, entry.shape).tensor;
  }

  Tensor read_quantized(const Entry& entry, std::string_view bytes) {
    const std::string_view text = entry.quantization;
    const std::string_view name = text.substr(0, text.find('['));
    ir::BlockFormatPtr format = ir::find_block_format(name);
    if (!format) {
      left_out_.push_back(cat('\'', entry.name, "' (", name, ')'));
      return {};
    }
    // Only the last size is news. Printing the result again checks all the rest.
    std::int64_t length = 0;
    std::from_chars(text.data() + text.find_last_of("[ ") + 1, text.data() + text.size(), length);
    Dims shape = entry.shape;
    if (!shape.empty()) shape.back() = length;
    const auto contradict = [&] {
      refuse("it is ", entry.dtype, entry.shape, ", which can't be the blocks of ", text);
    };
    if (shape.empty() || cat(name, shape) != text) contradict();
    Tensor tensor = wrap_blocks(std::as_bytes(std::span(bytes)),
                                {std::move(format), file_.is_mapped}, shape, file_.owner);
    const Entry expected = entry_for(entry.name, tensor);
    if (entry.dtype != expected.dtype || entry.shape != expected.shape) contradict();
    return tensor;
  }

  Tensor narrow(const Entry& entry, std::string_view bytes, StoredType stored) {
    try {
      Tensor tensor = convert_elements(bytes, stored, f32, entry.shape).tensor;
      narrowed_.push_back(cat('\'', entry.name, '\''));
      return tensor;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::input) throw;
      left_out_.push_back(cat('\'', entry.name, "' (", error.what(), ')'));
      return {};
    }
  }

  // Checkpoints hold tensors that no graph asks for, so one that we can't use is no error here.
  Tensor leave_out(const Entry& entry) {
    left_out_.push_back(cat('\'', entry.name, "' (", entry.dtype, ')'));
    return {};
  }

  void warn(const std::vector<std::string>& names, std::string_view fate) const {
    if (!names.empty()) log(LogLevel::warn, cat(path_, ": ", fate, ": ", first_few(names)));
  }

  const FileBytes& file_;
  const std::string& path_;
  std::vector<std::string> narrowed_;
  std::vector<std::string> left_out_;
};

}  // namespace

TensorMap read_safetensors(const FileBytes& file, const std::string& path,
                           std::set<std::string>* left_out) {
  try {
    return Reader(file, path).read(left_out);
  } catch (const Error& error) {
    fail(error.kind(), path, ": ", error.what());
  }
}

TensorMap read_checkpoint(const FileBytes& file, const std::string& path) {
  return is_safetensors_index(file.bytes, path) ? read_safetensors_index(file.bytes, path)
                                                : read_safetensors(file, path);
}

}  // namespace runtime

TensorMap load_safetensors(const std::string& path) {
  return runtime::read_checkpoint(map_file(path, INT64_MAX), path);
}

void save_safetensors(const std::string& path, const TensorMap& tensors) {
  constexpr std::size_t kAlignment = 64;
  std::vector<std::pair<std::string_view, Tensor>> plain;
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) fail(ErrorKind::input, path, ": tensor '", name, "' is not defined");
    plain.emplace_back(name, tensor.to("cpu").contiguous());
  }
  // The format allows no padding, so the widest elements go first to keep every tensor aligned.
  std::ranges::stable_sort(plain, {}, [](const auto& item) {
    return item.second.quantization().empty() ? -size_of(item.second.dtype()) : 0;
  });

  std::vector<runtime::Entry> entries;
  std::vector<std::string_view> parts(1);
  std::int64_t end = 0;
  for (const auto& [name, tensor] : plain) {
    const std::int64_t begin = end;
    end += std::ssize(parts.emplace_back(runtime::bytes_of(tensor)));
    entries.emplace_back(runtime::entry_for(name, tensor)).offsets = {begin, end};
  }
  std::string header = runtime::print_safetensors_header(entries);
  header.append(kAlignment - 1 - (runtime::kLengthBytes + header.size() - 1) % kAlignment, ' ');
  header.insert(0, runtime::little_endian_bytes(header.size(), runtime::kLengthBytes));
  parts[0] = header;
  write_file(path, parts);
}

}  // namespace andon
