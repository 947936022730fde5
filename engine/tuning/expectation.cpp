#include "engine/tuning/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/types/dtype.hpp"

namespace andon::engine {
namespace {

/// Converting is slow, so buffers are compared as bytes first, in chunks of this many elements.
constexpr std::int64_t kChunk = 4096;
constexpr std::size_t kMostSurveyedChunks = 64;
/// A mask's large negative values say nothing of the size of the others' errors.
constexpr double kLargestTypical = 4096;

std::int64_t chunk_length(const Tensor& tensor, std::int64_t first) {
  return std::min(kChunk, tensor.size() - first);
}

/// The first element of each chunk in which the two differ in any bit.
std::vector<std::int64_t> differing_chunks(const Tensor& a, const Tensor& b) {
  const std::int64_t width = size_of(a.dtype());
  std::vector<std::int64_t> chunks;
  for (std::int64_t first = 0; first < a.size(); first += kChunk) {
    if (std::memcmp(static_cast<const std::byte*>(a.data()) + first * width,
                    static_cast<const std::byte*>(b.data()) + first * width,
                    static_cast<std::size_t>(chunk_length(a, first) * width)) != 0) {
      chunks.push_back(first);
    }
  }
  return chunks;
}

std::vector<float> chunk_values(const Tensor& tensor, std::int64_t first) {
  return tensor.view({chunk_length(tensor, first)}, {}, first).to_floats();
}

}  // namespace

double schedule_tolerance(const ir::Kernel& kernel) {
  double tolerance = 2e-4;
  const auto rounds_to = [&](DType dtype) {
    if (is_float(dtype)) tolerance = std::max(tolerance, 8 * ir::traits(dtype).epsilon);
  };
  // Eight bits, scaled by a block's largest value, are about as precise as bf16.
  const auto rounds_to_bytes = [&](ir::ByteOperand operand) {
    if (operand != ir::ByteOperand::none) rounds_to(bf16);
  };
  for (const ir::KernelBuffer& buffer : kernel.buffers) {
    if (buffer.written) rounds_to(buffer.dtype);
  }
  for (const ir::Instr& instr : kernel.expr.instrs) {
    if (instr.form == ir::Form::round) rounds_to(instr.storage);
  }
  std::visit(
      [&](const auto& body) {
        if constexpr (requires { body.operand; }) rounds_to(body.operand);
        if constexpr (requires { body.byte_operand; }) rounds_to_bytes(body.byte_operand);
        if constexpr (requires { body.segments; }) {
          for (const auto& segment : body.segments) {
            for (const auto& product : segment.products) rounds_to_bytes(product.byte_operand);
          }
        }
      },
      kernel.body);
  return tolerance;
}

Expectation::Expectation(std::span<const Tensor> before, std::vector<Tensor> after,
                         double tolerance)
    : tolerance_(tolerance) {
  for (std::size_t i = 0; i < after.size(); ++i) {
    survey(before[i], stored_.emplace_back(std::move(after[i])));
  }
}

/// Only what has changed counts, since an update stores a few elements of a large buffer.
void Expectation::survey(const Tensor& before, Stored& stored) {
  const std::vector<std::int64_t> chunks = differing_chunks(before, stored.values);
  const std::size_t stride = chunks.size() / kMostSurveyedChunks + 1;
  double sum = 0;
  double summed = 0;
  for (std::size_t c = 0; c < chunks.size(); c += stride) {
    const std::vector<float> old_values = chunk_values(before, chunks[c]);
    const std::vector<float> values = chunk_values(stored.values, chunks[c]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] == old_values[i]) continue;
      const double size = std::abs(values[i]);
      stored.changed_count += static_cast<double>(stride);
      has_nan_ = has_nan_ || std::isnan(size);
      has_numbers_ = has_numbers_ || (size > 0 && std::isfinite(size));
      if (size < kLargestTypical) {
        sum += size;
        ++summed;
      }
    }
  }
  stored.typical = sum / std::max(summed, 1.0);
}

bool Expectation::is_met_by(std::span<const Tensor> results) const {
  return std::ranges::equal(stored_, results, [&](const Stored& stored, const Tensor& result) {
    return matches(stored, result);
  });
}

bool Expectation::matches(const Stored& stored, const Tensor& result) const {
  const std::vector<std::int64_t> chunks = differing_chunks(stored.values, result);
  if (!is_float(result.dtype())) return chunks.empty();
  double total = 0;
  for (const std::int64_t first : chunks) {
    const std::vector<float> expected = chunk_values(stored.values, first);
    const std::vector<float> got = chunk_values(result, first);
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
      const double error =
          std::abs(double{got[i]} - expected[i]) / (std::abs(expected[i]) + stored.typical);
      if (!(error <= tolerance_)) return false;  // A NaN or an Inf on one side makes it NaN or Inf.
      total += error;
    }
  }
  return total <= tolerance_ * std::max(stored.changed_count / 8, 1.0);
}

}  // namespace andon::engine
