// A running sum along each row. A split row takes two passes: pass 0 finds the total of each part,
// and pass 1 adds up the totals before each part and then scans it.
//
// The array is double-buffered, so that a step can write while slower threads still read the last.
shared Sum sums[2][THREADS];

// Gives the sum of the values of the group's earlier threads, and in `total` that of all of them.
// It never subtracts a thread's own value from an inclusive sum, since an Inf would then give NaN.
Sum group_exclusive_scan(Sum value, out Sum total) {
#if ONE_THREAD_GROUPS
  total = value;
  return Sum(0);
#else
  int copy = 0;
  barrier();
  for (int offset = 1; offset < GROUP_SIZE; offset *= 2) {
    sums[copy][thread] = value;
    barrier();
    if (group_thread >= offset) value += sums[copy][thread - offset * THREAD_STRIDE];
    copy = 1 - copy;
  }
  sums[copy][thread] = value;
  barrier();
  total = sums[copy][thread + (GROUP_SIZE - 1 - group_thread) * THREAD_STRIDE];
  return group_thread == 0 ? Sum(0) : sums[copy][thread - THREAD_STRIDE];
#endif
}

// Where one part of a split row leaves its total.
Partial partial(Index part) {
  return Partial(workspace + uint64_t((int64_t(row_set) * splits + part) * PARTIAL_BYTES));
}

// Turns a thread's terms into their running sums.
void scan_run(Position at, out Sum values[RUN]) {
  terms(at, values);
  [[unroll]] for (int e = 1; e < RUN; ++e) values[e] += values[e - 1];
}

void run() {
  Index row_tiles = ceil_div(ROW_SETS, Index(SETS_PER_WORKGROUP));
  Index part = quotient(workgroup, row_tiles);
  Position at = locate_thread(workgroup - part * row_tiles);
  Index blocks = ceil_div(LENGTH, Index(GROUP_SIZE * RUN));
  Index first = part * ceil_div(blocks, splits);
  Index end = min(first + ceil_div(blocks, splits), blocks);
  Sum values[RUN];

  Sum before = Sum(0);  // The total of the earlier parts.
  if (splits > 1) {
    Sum own = Sum(0);
    if (pass == 0) {
      // The first blocks are read last, so that the next pass may find them in the cache.
      for (Index block = end - 1; block >= first; --block) {
        at[RANK - 1] = (block * GROUP_SIZE + group_thread) * RUN;
        scan_run(at, values);
        own += values[RUN - 1];
      }
    } else {
      for (Index other = group_thread; other < part; other += GROUP_SIZE) {
        own += partial(other).value;
      }
    }
    group_exclusive_scan(own, before);
    if (pass == 0) {
      if (in_bounds && group_thread == 0) partial(part).value = before;
      return;
    }
  }

  // The total of this part's earlier blocks. It is kept apart from `before`, which may be so large
  // that adding one block's total would not change it.
  Sum carried = Sum(0);
  for (Index block = first; block < end; ++block) {
    at[RANK - 1] = (block * GROUP_SIZE + group_thread) * RUN;
    scan_run(at, values);
    Sum total;
    Sum prefix = group_exclusive_scan(values[RUN - 1], total) + carried;
    [[unroll]] for (int e = 0; e < RUN; ++e) values[e] = before + (prefix + values[e]);
    if (in_bounds) store(at, values);
    carried += total;
  }
}
