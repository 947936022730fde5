// The sources at the thread's outer position, ranked by their targets.
Lists sorted;
int64_t row_start;

void locate_sorted_row(Position at) {
  sorted = lists_after(int(last_pass));
  row_start = int64_t($Row) * SOURCES;
}

Index target_at(Index rank) { return listed_key(sorted, row_start + rank); }

Position source_at(Index rank) {
  return along(SOURCE_AXIS, Index(listed_position(sorted, row_start + rank)));
}
#if ADDS

// A term of level 0 is a source. A term of a higher level is the sum of a block of the level below,
// and is only there when all the sources in that block have one target.
const int BLOCK = 1 << BLOCK_LOG2;

uint64_t level_start(int level) {
  int64_t terms = 0l;
  for (int lower = 1; lower < level; ++lower) terms += SOURCES >> (lower * BLOCK_LOG2);
  return workspace + uint64_t(sums_at * 16 + terms * OUTER * SUM_BYTES);
}

uint64_t sum_address(uint64_t start, Index term, int lane) {
  return start + uint64_t((int64_t(term) * OUTER + outer_number + lane) * SUM_BYTES);
}

void read_sums(uint64_t start, Index term, out Value sums[LANES]) {
  [[unroll]] for (int e = 0; e < LANES; ++e) sums[e] = read_sum(sum_address(start, term, e));
}

// Adds the terms from `first` up to `end`, in order. It reads LOADS of them at a time where it can.
void add_terms(inout Value sums[LANES], int level, Index first, Index end) {
  uint64_t start = level_start(level);
  Value terms[LOADS][LANES];
  for (; first + LOADS <= end; first += LOADS) {
    if (level == 0) {
      [[unroll]] for (int i = 0; i < LOADS; ++i) source_values(source_at(first + i), terms[i]);
    } else {
      [[unroll]] for (int i = 0; i < LOADS; ++i) read_sums(start, first + i, terms[i]);
    }
    [[unroll]] for (int i = 0; i < LOADS; ++i) add_run(sums, terms[i]);
  }
  for (; first < end; ++first) {
    if (level == 0) source_values(source_at(first), terms[0]);
    else read_sums(start, first, terms[0]);
    add_run(sums, terms[0]);
  }
}
#endif
