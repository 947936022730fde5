// A thread's run of the row as signed bytes, each of which stands for itself times `scale`.
struct ByteRun {
  int words[LANES / 4];
  float sum, scale;
};

ByteRun to_bytes(float run[LANES]) {
  ByteRun bytes;
#if ROUNDS_ROW
  // Magnitudes order as their bits do, with NaN above all others.
  uint bits = 0u;
  [[unroll]] for (int e = 0; e < LANES; ++e) bits = max(bits, magnitude_bits(run[e]));
  float largest = uintBitsToFloat(bits);
  float inverse = largest > $Smallest ? 127.0 / largest : 0.0;
  bytes.scale = bits >= 0x7f800000u ? NAN : largest / 127.0;
#else
  float inverse = 1.0;
  bytes.scale = 1.0;
#endif
  int sum = 0;
  [[unroll]] for (int i = 0; i < LANES / 4; ++i) {
    uint word = 0u;
    [[unroll]] for (int e = 0; e < 4; ++e) {
      // Adding this rounds to an integer, whose two's complement is then the low byte of the sum.
      precise float raised = fma(run[4 * i + e], inverse, 12582912.0);
      word = bitfieldInsert(word, floatBitsToUint(raised), 8 * e, 8);
    }
    bytes.words[i] = int(word);
    sum += dotPacked4x8EXT(int(word), 0x01010101);
  }
  bytes.sum = float(sum);
  return bytes;
}
