// Reads runs of $Lanes elements of a quantised matrix. As in common.glsl, each paragraph defines one
// name, and is printed only in the shaders that use it.

// The words that hold the run's codes, then one for each of its fields; and its first position.
struct Run_$X {
  uint words[$Words];
  uint first;
};

Run_$X fetch_$X(uint64_t matrix, Index row, Index position) {
  // This is added last, since a thread reads the same position in many rows.
  uint64_t row_start = uint64_t($Row) * $RowBytes;
  Run_$X stored;
  stored.first = uint(position);$Loads
  return stored;
}

Run_$X zeros_$X(Index position) {
  Run_$X stored;
  stored.first = uint(position);
  [[unroll]] for (int i = 0; i < $Words; ++i) stored.words[i] = 0u;
  return stored;
}

// The run's codes from 4 * i on, a byte each.
uint quad_$X(Run_$X stored, int i) {
  return $Quad;
}

// The scale, the zero and the bias.
vec3 terms_$X(Run_$X stored) {
  precise float scale = $Scale;
  precise float bias = $Bias;
  return vec3(scale, $Zero, bias);
}

float value_$X(uint quad, int byte, vec3 terms) {
#if HAS_BIAS
  precise float value = fma(byte_value(quad, byte, terms.y), terms.x, terms.z);
#else
  precise float value = byte_value(quad, byte, terms.y) * terms.x;
#endif
  return value;
}

#if ONE_LANE
float dequantize_$X(uint64_t matrix, Index row, Index position) {
  Run_$X stored = fetch_$X(matrix, row, position);
  return value_$X(quad_$X(stored, 0) >> stored.first % 4u * 8u, 0, terms_$X(stored));
}
#else
void decode_$X(Run_$X stored, out float run[$Lanes]) {
  vec3 terms = terms_$X(stored);
  [[unroll]] for (int i = 0; i < $Lanes / 4; ++i) {
    uint quad = quad_$X(stored, i);
    [[unroll]] for (int byte = 0; byte < 4; ++byte) run[4 * i + byte] = value_$X(quad, byte, terms);
  }
}

void dequantize_$X(uint64_t matrix, Index row, Index position, out float run[$Lanes]) {
  decode_$X(fetch_$X(matrix, row, position), run);
}

// The integers are below 2^24, so taking off the zeros is exact.
float dot_$X(Run_$X stored, int bytes[$Lanes / 4], float sum) {
  int total = 0;
  [[unroll]] for (int i = 0; i < $Lanes / 4; ++i) {
    total += dotPacked4x8EXT(bytes[i], quad_$X(stored, i));
  }
  vec3 terms = terms_$X(stored);
  precise float result = float(total);
#if HAS_ZERO
  result = fma(-terms.y, sum, result);
#endif
  result *= terms.x;
#if HAS_BIAS
  result = fma(terms.z, sum, result);
#endif
  return result;
}
#endif
