#include "codegen/cpu/emit/quantized/byte_rows.hpp"

#include "codegen/cpu/emit/arithmetic.hpp"
#include "support/checked.hpp"

namespace andon::codegen::cpu {
namespace {

constexpr std::int64_t kStep = ir::PackedBlocks::kStep;
constexpr int kStepsInRecord = kRecordElements / kStep;
constexpr std::int64_t kArrayBytes = std::int64_t{4} * kStepsInRecord;
enum RecordArray : std::uint8_t { kScales, kFirstSums, kSecondSums, kWholeSums };

Reg array_of(const Reg& record, RecordArray array) {
  return gep(record, Kind::i8, kRecordElements + array * kArrayBytes);
}

/// Lane i is the reduction of the vectors of step i.
Reg reduce_steps(ir::Reduction reduction, const std::vector<Regs>& steps) {
  Regs vectors;
  for (const Regs& step : steps) vectors.push_back(combine_all(reduction, step));
  return extract_lanes(reduce_lanes_of_each(reduction, vectors), 0, kStepsInRecord);
}

/// The largest magnitude of each step. Their bits order as integers do, with NaN above all others.
Reg largest_magnitudes(std::vector<Regs> steps) {
  for (Regs& step : steps) {
    for (Reg& value : step) value = bitcast(value, Kind::i32) & 0x7fffffff;
  }
  return bitcast(reduce_steps(ir::Reduction::max, steps), Kind::f32);
}

Reg broadcast_word(const Reg& address, const Reg& row, Kind kind) {
  IrBuilder& b = *address.builder;
  return b.as(load(gep(address, Kind::i8, row * kRecordBytes), {kind}), b.vector(kind));
}

}  // namespace

Reg ByteRows::record(const Reg& position, const Reg& row) const {
  return gep(data_, Kind::i8, (position / kRecordElements * capacity_ + row) * kRecordBytes);
}

void ByteRows::fill(const Reg& row, const Reg& values, std::int64_t length,
                    ir::ByteOperand operand) const {
  IrBuilder& b = *data_.builder;
  const Type by_step{Kind::f32, kStepsInRecord};
  b.loop(0, length, kRecordElements, [&](const Reg& position) {
    const Reg to = record(position, row);
    std::vector<Regs> steps(kStepsInRecord);
    for (std::int64_t i = 0; i < kRecordElements; i += b.lanes()) {
      steps[i / kStep].push_back(
          load(gep(gep(values, Kind::f32, position), Kind::f32, i), b.vector()));
    }
    Reg scales = b.real(1, by_step);
    Reg inverses = scales;
    if (operand == ir::ByteOperand::rounded) {
      const Reg largest = largest_magnitudes(steps);
      // NOLINTNEXTLINE(misc-redundant-expression): the difference is NaN unless it is finite.
      scales = multiply_add(largest, b.real(1.0 / 127, by_step), largest - largest);
      inverses = select(largest > b.real(ir::kSmallestRoundedBlock), b.real(127, by_step) / largest,
                        b.real(0, by_step));
    }
    store(array_of(to, kScales), scales);

    // Adding this rounds to an integer, whose two's complement is then the low byte of the sum.
    const Reg rounder = b.real(0x1.8p23, b.vector());
    std::array halves{std::vector<Regs>(kStepsInRecord), std::vector<Regs>(kStepsInRecord)};
    for (std::int64_t i = 0; i < kRecordElements; i += b.lanes()) {
      const auto step = static_cast<int>(i / kStep);
      const Reg inverse = b.as(extract_lanes(inverses, step, 1), b.vector());
      const Reg raised = multiply_add(steps[step][i % kStep / b.lanes()], inverse, rounder);
      store(gep(to, Kind::i8, i), convert(bitcast(raised, Kind::i32), Kind::i8));
      halves[i % kStep / (kStep / 2)][step].push_back(raised - rounder);
    }
    const Reg first = reduce_steps(ir::Reduction::sum, halves[0]);
    const Reg second = reduce_steps(ir::Reduction::sum, halves[1]);
    store(array_of(to, kFirstSums), first);
    store(array_of(to, kSecondSums), second);
    store(array_of(to, kWholeSums), first + second);
  });
}

ByteRows::Step ByteRows::step(const Reg& position) const {
  const Reg first = record(position, 0);
  const Reg within = position % kRecordElements;
  Step step;
  step.bytes_ = gep(first, Kind::i8, within);
  step.scale_ = gep(array_of(first, kScales), Kind::f32, within / kStep);
  return step;
}

Reg ByteRows::Step::quad(const Reg& row, int number) const {
  return broadcast_word(gep(bytes_, Kind::i32, number), row, Kind::i32);
}

Reg ByteRows::Step::scale(const Reg& row) const { return broadcast_word(scale_, row, Kind::f32); }

Reg ByteRows::Step::sum(const Reg& row, int first, int count) const {
  const RecordArray array = count == kStep ? kWholeSums : first == 0 ? kFirstSums : kSecondSums;
  return broadcast_word(gep(scale_, Kind::i8, array * kArrayBytes), row, Kind::f32);
}

void pad_row(const Reg& values, std::int64_t length) {
  const auto count = static_cast<int>(round_up(length, kRecordElements) - length);
  if (count > 0) store(gep(values, Kind::f32, length), values.builder->real(0, {Kind::f32, count}));
}

}  // namespace andon::codegen::cpu
