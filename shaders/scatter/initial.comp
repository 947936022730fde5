// Gives every target its initial value. Each thread takes CHUNKS runs of LANES targets, and loads
// them all before it stores any. A run past the end is moved to the last one, and is not stored.
void run() {
  Index first = (workgroup * CHUNKS * THREADS + Index(gl_LocalInvocationIndex)) * LANES;
  Position at[CHUNKS];
  Value values[CHUNKS][LANES];
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    at[chunk] = origin();
    locate_target(at[chunk], min(first + chunk * THREADS * LANES, ELEMENTS - LANES));
    initial(at[chunk], values[chunk]);
  }
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    if (first + chunk * THREADS * LANES < ELEMENTS) store(at[chunk], values[chunk]);
  }
}
