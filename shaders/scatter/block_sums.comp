// Makes the terms of one level. Each thread sums one block, if all its sources have one target.
void run() {
  int level = pass - int(first_level_pass) + 1, bits = level * BLOCK_LOG2;
  Index block = locate_thread(SOURCES >> bits);
  if (block < 0) return;
  locate_sorted_row(outer);
  Index target = target_at(block << bits);
  if (target < 0 || target != target_at(((block + 1) << bits) - 1)) return;
  Value sums[LANES];
  [[unroll]] for (int e = 0; e < LANES; ++e) sums[e] = Value(0);
  add_terms(sums, level - 1, block * BLOCK, (block + 1) * BLOCK);
  uint64_t start = level_start(level);
  [[unroll]] for (int e = 0; e < LANES; ++e) write_sum(sum_address(start, block, e), sums[e]);
}
