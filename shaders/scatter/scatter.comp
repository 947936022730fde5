// Updates the targets. There is a thread for each source, and just one of a target's threads writes
// it: the first when sources are added, and the last when they replace it.
#if SORTED
#if ADDS
// The rank that follows the target's last source. The search gallops, since most targets have few.
Index end_of_sources(Index first, Index target) {
  Index end = first + 1, stride = 1;
  for (; stride <= SOURCES - end && target_at(end + stride - 1) == target; stride *= 2) end += stride;
  for (stride /= 2; stride > 0; stride /= 2) {
    if (stride <= SOURCES - end && target_at(end + stride - 1) == target) end += stride;
  }
  return end;
}

// Adds the sources from `rank` up to `end`, as terms of the highest levels that fit between them.
void add_sources(inout Value sums[LANES], Index rank, Index end) {
  while (rank < end) {
    int level = 0;
    for (; level < levels; ++level) {
      Index size = Index(1) << ((level + 1) * BLOCK_LOG2);
      if ((rank & (size - 1)) != 0 || size > end - rank) break;
    }
    int bits = level * BLOCK_LOG2;
    Index first = rank >> bits, stop = end >> bits;
    if (level < levels) stop = min(stop, (first | (BLOCK - 1)) + 1);
    add_terms(sums, level, first, stop);
    rank = stop << bits;
  }
}

#endif
void run() {
  Index rank = locate_thread(SOURCES);
  if (rank < 0) return;
  locate_sorted_row(outer);
#if VALUE_EFFECTS
  source_effects(source_at(rank));
#endif
  Index target = target_at(rank);
  Value values[LANES];
#if ADDS
  if (target < 0 || (rank > 0 && target_at(rank - 1) == target)) return;
  current(along(TARGET_AXIS, target), values);
  add_sources(values, rank, end_of_sources(rank, target));
#else
  if (target < 0 || (rank + 1 < SOURCES && target_at(rank + 1) == target)) return;
  source_values(source_at(rank), values);
#endif
  store(along(TARGET_AXIS, target), values);
}
#else
Index target_of(Index source) {
  Index target;
  index_at(along(SOURCE_AXIS, source), target);
  return target;
}

void run() {
  Index source = locate_thread(SOURCES);
  if (source < 0) return;
#if VALUE_EFFECTS
  source_effects(along(SOURCE_AXIS, source));
#endif
  Index target = target_of(source), first = source, last = source;
  if (target < 0) return;
  for (Index other = 0; other < SOURCES; ++other) {
    bool same = target_of(other) == target;
    if (same && other < first) first = other;
    if (same && other > last) last = other;
  }
  Value values[LANES];
#if ADDS
  if (source != first) return;
  current(along(TARGET_AXIS, target), values);
  for (; source <= last; ++source) {
    if (target_of(source) != target) continue;
    Value terms[LANES];
    source_values(along(SOURCE_AXIS, source), terms);
    add_run(values, terms);
  }
#else
  if (source != last) return;
  source_values(along(SOURCE_AXIS, source), values);
#endif
  store(along(TARGET_AXIS, target), values);
}
#endif
