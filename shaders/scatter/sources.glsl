// Each thread works at one outer position, on a run of LANES along the last inner axis.
Position outer;
Index outer_number;

// Finds the outer position, when each has `count` threads. Gives which of those this one is, or -1
// for a thread past the end.
Index locate_thread(Index count) {
  Index number = (workgroup * THREADS + Index(gl_LocalInvocationIndex)) * LANES;
  if (number >= OUTER * count) return Index(-1);
  Index line = quotient(number, INNER), slow = quotient(line, count);
  outer_number = slow * INNER + (number - line * INNER);
  outer = origin();
  locate_outer(outer, outer_number);
  return line - slow * count;
}

Position along(int axis, Index coordinate) {
  Position at = outer;
  at[axis] = coordinate;
  return at;
}
#if ADDS

void add_run(inout Value sums[LANES], Value terms[LANES]) {
  [[unroll]] for (int e = 0; e < LANES; ++e) {
    precise Value sum = sums[e] + terms[e];
    sums[e] = sum;
  }
}
#endif
