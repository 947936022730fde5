// Each target takes the value of the source that has claimed it.
void run() {
  Index number = (workgroup * THREADS + Index(gl_LocalInvocationIndex)) * LANES;
  if (number >= ELEMENTS) return;
  outer = origin();
  locate_target(outer, number);
  uint claim = ReadWords1(claim_address(outer, outer[TARGET_AXIS])).value;
  Value values[LANES];
#if HAS_INITIAL
  initial(outer, values);
#else
  if (claim == 0u) return;
#endif
  if (claim != 0u) source_values(along(SOURCE_AXIS, Index(claim - 1u)), values);
  store(outer, values);
}
