// What attention needs of fragments beyond products: each element's place, a row's maximum, and an
// accumulator turned into an operand. Places are learned by loading a matrix that holds them.
#if MAY_CONVERT_IN_PLACE
// Unless these functions come inlined, NVIDIA's driver may keep the fragments in memory.
#pragma optimize(on)
#endif
const int SPAN = max(FRAGMENT_N, FRAGMENT_K), SUM_PLACES = FRAGMENT_M * FRAGMENT_N / 4;

// A barrier must follow. The numbers are the low bits of ordinary floats, which no driver flushes.
void write_places() {
  for (uint i = gl_LocalInvocationIndex; i < SUM_PLACES; i += THREADS) {
    tile[PLACES_START + i] = 0x3f800000u + i * 4 + uvec4(0, 1, 2, 3);
  }
#if !NV_MATRIX2
  for (uint i = gl_LocalInvocationIndex; i < FRAGMENT_M * FRAGMENT_K / 8; i += THREADS) {
    tile[PLACES_START + SUM_PLACES + i] =
        (0x3c00u + i * 8 + uvec4(0, 2, 4, 6)) * 0x10001u + 0x10000u;
  }
#endif
}

Sum sum_places() {
  Sum places;
  coopMatLoad(places, tile, PLACES_START, FRAGMENT_N / 4, gl_CooperativeMatrixLayoutRowMajor);
  return places;
}

int row_of(float place) { return int((floatBitsToUint(place) & 0x3ffu) / FRAGMENT_N); }
int column_of(float place) { return int(floatBitsToUint(place) % FRAGMENT_N); }

Sum larger_of(Sum a, Sum b) {
  [[unroll]] for (int e = 0; e < a.length(); ++e) a[e] = max(a[e], b[e]);
  return a;
}

bool any_above(Sum a, Sum b) {
  bool above = false;
  [[unroll]] for (int e = 0; e < a.length(); ++e) {
    if (a[e] > b[e]) above = true;
  }
  return above;
}

// The weights, times two to the power of `lift`.
Sum weights_of(Sum scores, Sum tops, float lift) {
  [[unroll]] for (int e = 0; e < scores.length(); ++e) {
    scores[e] = exp2(log_weight_of(scores[e], tops[e]) + lift);
  }
  return scores;
}

// A conversion to the operands' type may round in any direction, and NVIDIA's truncates to bf16. So
// it is given nothing to round.
Sum rounded(Sum weights) {
#if BF16_WEIGHTS
  [[unroll]] for (int e = 0; e < weights.length(); ++e) {
    // Taking the weight from 2^16 times itself leaves no room for its low 16 bits.
    precise float rest = weights[e] * 65535.0;
    precise float high = fma(weights[e], 65536.0, -rest);
    weights[e] = high;
  }
#elif !ROUNDS_F16_TO_EVEN
  [[unroll]] for (int e = 0; e < weights.length(); ++e) weights[e] = round_f16(weights[e]);
#endif
  return weights;
}

#if NV_MATRIX2
float larger(const in float a, const in float b) { return max(a, b); }

Sum row_maximum(Sum fragment) {
  Sum reduced;
  coopMatReduceNV(reduced, fragment, gl_CooperativeMatrixReduceRowNV, larger);
  return reduced;
}

void to_operands(Sum wide[1], out Left operands[1], bool in_place) {
  operands[0] = Left(wide[0]);
}
#else
int scratch() { return SCRATCH_START + int(gl_SubgroupID) * SCRATCH_CHUNKS; }

Sum row_maximum(Sum fragment) {
  const int CHUNKS = FRAGMENT_N / 4;
  coopMatStore(fragment, tile, scratch(), CHUNKS, gl_CooperativeMatrixLayoutRowMajor);
  subgroup_sync();
  [[unroll]] for (int first = 0; first < FRAGMENT_M; first += SUBGROUP_SIZE) {
    int row = first + int(gl_SubgroupInvocationID), start = scratch() + row * CHUNKS;
    if (row >= FRAGMENT_M) continue;
    vec4 four = uintBitsToFloat(tile[start]);
    [[unroll]] for (int c = 1; c < CHUNKS; ++c) four = max(four, uintBitsToFloat(tile[start + c]));
    tile[start].x = floatBitsToUint(max(max(four.x, four.y), max(four.z, four.w)));
  }
  subgroup_sync();
  Sum places = sum_places();
  [[unroll]] for (int e = 0; e < fragment.length(); ++e) {
    fragment[e] = uintBitsToFloat(tile[scratch() + row_of(places[e]) * CHUNKS].x);
  }
  subgroup_sync();
  return fragment;
}

Left operand_places() {
  Left places;
  coopMatLoad(places, tile, PLACES_START + SUM_PLACES, FRAGMENT_K / 8,
              gl_CooperativeMatrixLayoutRowMajor);
  return places;
}

uint number_of(Operand place) { return pack_operand(float(place), 0.0) & 0x3ffu; }
#if MAY_CONVERT_IN_PLACE

// Many devices lay an operand out as they do an accumulator.
bool places_agree() {
  Sum sums = sum_places();
  Left operands = operand_places();
  if (sums.length() != operands.length()) return false;
  bool agree = true;
  [[unroll]] for (int e = 0; e < sums.length(); ++e) {
    if (number_of(operands[e]) != (floatBitsToUint(sums[e]) & 0x3ffu)) agree = false;
  }
  return subgroupAll(agree);
}
#endif

void to_operands(Sum wide[SPAN / FRAGMENT_N], out Left operands[SPAN / FRAGMENT_K],
                 bool in_place) {
  Left operand = Left(Operand(0.0));
#if MAY_CONVERT_IN_PLACE
  if (in_place) {
    Sum sums = wide[0];
    [[unroll]] for (int e = 0; e < operand.length(); ++e) operand[e] = Operand(sums[e]);
    operands[0] = operand;
    return;
  }
#endif
  [[unroll]] for (int j = 0; j < SPAN / FRAGMENT_N; ++j) {
    coopMatStore(wide[j], tile, scratch() + j * FRAGMENT_N / 4, SPAN / 4,
                 gl_CooperativeMatrixLayoutRowMajor);
  }
  subgroup_sync();
  Left places = operand_places();
  [[unroll]] for (int k = 0; k < SPAN / FRAGMENT_K; ++k) {
    [[unroll]] for (int e = 0; e < operand.length(); ++e) {
      uint number = number_of(places[e]);
      uint at = number / FRAGMENT_K * SPAN + number % FRAGMENT_K + k * FRAGMENT_K;
      operand[e] = Operand(uintBitsToFloat(tile[scratch() + at / 4][at % 4]));
    }
    operands[k] = operand;
  }
  subgroup_sync();
}
#endif
