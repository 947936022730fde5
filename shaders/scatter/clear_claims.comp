// Each thread clears four claims.
void run() {
  int64_t first = (int64_t(workgroup) * THREADS + int64_t(gl_LocalInvocationIndex)) * 4;
  if (first < int64_t(ROWS) * TARGETS) WriteWords4(workspace + uint64_t(first * 4)).value = uvec4(0u);
}
