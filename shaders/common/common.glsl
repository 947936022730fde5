// Definitions that every shader may use. Each paragraph defines one name, and is printed only in
// the shaders that use it. A driver may assume that NaN and Inf never occur, so the tests for them
// look at bits.

#define INF uintBitsToFloat(0x7f800000u)

#define NAN uintBitsToFloat(0x7fc00000u)

#define LOWEST uintBitsToFloat(0xff7fffffu)

#define LOG2_E 1.44269504

Position origin() {
  Position at;
  [[unroll]] for (int axis = 0; axis < RANK; ++axis) at[axis] = 0;
  return at;
}

Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

bool is_inf(float x) { return (floatBitsToUint(x) & 0x7fffffffu) == 0x7f800000u; }

// GLSL's max and min may drop a NaN.
float maximum(float a, float b) { return a > b || is_nan(a) ? a : b; }

float minimum(float a, float b) { return a < b || is_nan(a) ? a : b; }

// Gives the integer x, ORed with a zero whose value the driver can't know, so that it can't merge the
// op that makes x with one that uses it. NVIDIA's driver gets several such merges wrong: it drops the
// negations from max(max(-a, -b), -c), and takes abs(x) to be positive even where it wraps.
#define OPAQUE(x) ((x) | int(launch.pass >> 32))

// The same for an operand of & or |, out of which a driver could factor OPAQUE's OR.
#define OPAQUE_BITS(x) ((x) + int(launch.pass >> 32))

// The same for a float that is about to be compared. NVIDIA's driver takes abs(x) >= 0 and exp(x) >= 0
// to hold even for NaN, and can go wrong when it sees that the operands were loaded as f16.
#define OPAQUE_FLOAT(x) uintBitsToFloat(floatBitsToUint(x) | uint(launch.pass >> 32))

// Kahan's compensated summation. Moves a short `sum` into `total`, and leaves in `sum` what
// rounding has kept out of `total`. An infinite total leaves nothing, or it would turn into NaN.
void fold_into(inout float total, inout float sum) {
  precise float after = total + sum;
  precise float remainder = sum - (after - total);
  total = after;
  sum = (floatBitsToUint(remainder) & 0x7f800000u) == 0x7f800000u ? 0.0 : remainder;
}

// These types access memory by address, as in `ReadF32(address).value`. An address must be aligned
// to the size of the value.
layout(buffer_reference, buffer_reference_align = 4) readonly buffer ReadF32 { float value; };

layout(buffer_reference, buffer_reference_align = 16) readonly buffer ReadVec4 { vec4 value; };

layout(buffer_reference, buffer_reference_align = 4) readonly buffer ReadI32 { int value; };

layout(buffer_reference, buffer_reference_align = 8) readonly buffer ReadI64 { int64_t value; };

layout(buffer_reference, buffer_reference_align = 1) readonly buffer ReadU8 { uint8_t value; };

layout(buffer_reference, buffer_reference_align = 2) readonly buffer ReadU16 { uint16_t value; };

layout(buffer_reference, buffer_reference_align = 4) readonly buffer ReadWords1 { uint value; };

layout(buffer_reference, buffer_reference_align = 8) readonly buffer ReadWords2 { uvec2 value; };

layout(buffer_reference, buffer_reference_align = 16) readonly buffer ReadWords4 { uvec4 value; };

layout(buffer_reference, buffer_reference_align = 4) buffer WriteF32 { float value; };

layout(buffer_reference, buffer_reference_align = 16) buffer WriteVec4 { vec4 value; };

layout(buffer_reference, buffer_reference_align = 4) buffer WriteI32 { int value; };

layout(buffer_reference, buffer_reference_align = 8) buffer WriteI64 { int64_t value; };

layout(buffer_reference, buffer_reference_align = 1) buffer WriteU8 { uint8_t value; };

layout(buffer_reference, buffer_reference_align = 2) buffer WriteU16 { uint16_t value; };

layout(buffer_reference, buffer_reference_align = 4) buffer WriteWords1 { uint value; };

layout(buffer_reference, buffer_reference_align = 8) buffer WriteWords2 { uvec2 value; };

layout(buffer_reference, buffer_reference_align = 16) buffer WriteWords4 { uvec4 value; };

// The address of element `index` of an array of elements of `bytes` each.
uint64_t element(uint64_t base, Index index, int bytes) {
  return base + uint64_t(int64_t(index) * bytes);
}
