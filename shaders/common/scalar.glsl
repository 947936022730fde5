// The scalar ops and conversions that GLSL lacks. As in common.glsl, each paragraph defines one
// name, and is printed only in the shaders that use it.

int floor_div(int a, int b) {
  if (b == 0) return 0;
  if (b == -1) return -a;  // The quotient of the lowest integer would overflow.
  int q = a / b;
  return q * b != a && (a ^ b) < 0 ? q - 1 : q;
}
int64_t floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0l;
  if (b == -1) return -a;
  int64_t q = a / b;
  return q * b != a && (a ^ b) < 0 ? q - 1 : q;
}

int floor_mod(int a, int b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }
int64_t floor_mod(int64_t a, int64_t b) { return b == 0 ? 0l : a - floor_div(a, b) * b; }

// For a >= 0 and b > 0, where the cheaper unsigned division gives the same result.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int64_t quotient(int64_t a, int64_t b) { return int64_t(uint64_t(a) / uint64_t(b)); }

int saturate_i32(float x) {
  if (is_nan(x)) return 0;
  return x >= 2147483648.0 ? 0x7fffffff : int(max(x, -2147483648.0));
}

// This works on the bits, since NVIDIA's driver 580 can miscompile the use of `int64_t(x)`.
int64_t saturate_i64(float x) {
  if (is_nan(x)) return 0l;
  // |x| is its significand of 24 bits, times 2^shift.
  int bits = floatBitsToInt(x), shift = (bits >> 23 & 0xff) - 150;
  if (shift >= 40) return bits < 0 ? -0x7fffffffffffffffl - 1l : 0x7fffffffffffffffl;
  int64_t magnitude = int64_t(((bits & 0x7fffff) | 0x800000) >> clamp(-shift, 0, 31)) << max(shift, 0);
  return bits < 0 ? -magnitude : magnitude;
}

uint magnitude_bits(float x) { return floatBitsToUint(x) & 0x7fffffffu; }

// Rounds to the nearest f16, ties to even. Adding 2^13 times x's leading bit shifts out the
// mantissa bits that f16 lacks, and subtracting it again leaves the rounded value.
float round_f16(float x) {
  uint magnitude = magnitude_bits(x);
  float magic = uintBitsToFloat(max(magnitude & 0x7f800000u, 0x38800000u) + 0x06800000u);
  precise float rounded = (uintBitsToFloat(magnitude) + magic) - magic;
  uint bits = magnitude >= 0x477ff000u ? max(magnitude, 0x7f800000u) : floatBitsToUint(rounded);
  return uintBitsToFloat(bits | (floatBitsToUint(x) & 0x80000000u));
}

float round_bf16(float x) {
  uint bits = floatBitsToUint(x);
  bits = is_nan(x) ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1u);
  return uintBitsToFloat(bits & 0xffff0000u);
}

#if ROUNDS_F16_TO_EVEN
uint pack_f16(float low, float high) { return packFloat2x16(f16vec2(low, high)); }
#else
// packHalf2x16 may round in any direction, so its arguments are rounded first.
uint pack_f16(float low, float high) { return packHalf2x16(vec2(round_f16(low), round_f16(high))); }
#endif

uint pack_bf16(float low, float high) {
  return floatBitsToUint(round_bf16(low)) >> 16 | floatBitsToUint(round_bf16(high));
}

uint pack_bytes(int a, int b, int c, int d) {
  return uint((a & 0xff) | (b & 0xff) << 8 | (c & 0xff) << 16 | d << 24);
}

vec2 unpack_f16(uint pair) { return unpackHalf2x16(pair); }

vec2 unpack_bf16(uint pair) { return uintBitsToFloat(uvec2(pair << 16, pair & 0xffff0000u)); }

// A byte of `word`, less the integer `zero`. A byte that is ORed into the mantissa of the right power
// of two adds its value to that power, which is quicker than a conversion.
float byte_value(uint word, int byte, float zero) {
  float power = byte % 2 == 0 ? 8388608.0 : 32768.0;
  uint bits = word >> byte / 2 * 16 & 0xffu << byte % 2 * 8;
  precise float value = uintBitsToFloat(bits | floatBitsToUint(power)) - (power + zero);
  return value;
}

float read_f32(uint64_t address) { return ReadF32(address).value; }

float read_f16(uint64_t address) { return unpack_f16(uint(ReadU16(address).value)).x; }

float read_bf16(uint64_t address) { return unpack_bf16(uint(ReadU16(address).value)).x; }

int read_bits16(uint64_t address) { return int(uint(ReadU16(address).value)); }

int read_i32(uint64_t address) { return ReadI32(address).value; }

int64_t read_i64(uint64_t address) { return ReadI64(address).value; }

int read_i8(uint64_t address) { return bitfieldExtract(int(uint(ReadU8(address).value)), 0, 8); }

int read_u8(uint64_t address) { return int(uint(ReadU8(address).value)); }

bool read_bool(uint64_t address) { return uint(ReadU8(address).value) != 0u; }

void write_f32(uint64_t address, float x) { WriteF32(address).value = x; }

void write_f16(uint64_t address, float x) { WriteU16(address).value = uint16_t(pack_f16(x, 0.0)); }

void write_bf16(uint64_t address, float x) {
  WriteU16(address).value = uint16_t(pack_bf16(x, 0.0));
}

void write_bits16(uint64_t address, int x) { WriteU16(address).value = uint16_t(x); }

void write_i32(uint64_t address, int x) { WriteI32(address).value = x; }

void write_i64(uint64_t address, int64_t x) { WriteI64(address).value = x; }

void write_i8(uint64_t address, int x) { WriteU8(address).value = uint8_t(uint(x)); }

void write_u8(uint64_t address, int x) { WriteU8(address).value = uint8_t(uint(x)); }

void write_bool(uint64_t address, bool x) { WriteU8(address).value = uint8_t(uint(x)); }
