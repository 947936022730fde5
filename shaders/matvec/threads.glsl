// The workgroup is divided into groups of GROUP_SIZE threads, which share the positions along k.
// Each SHUFFLE_SPAN adjacent threads combine their sums by shuffles, and leave one part of their
// group's sum in shared memory.
const int GROUPS = THREADS / GROUP_SIZE, PARTS = GROUP_SIZE / SHUFFLE_SPAN;
shared float partial_sums[GROUPS * PARTS][MOST_SUMS];

int thread, group;

Index chunk_start(int block, int chunk) {
  return Index(((block * CHUNKS + chunk) * GROUP_SIZE + (thread & (GROUP_SIZE - 1))) * LANES);
}

#if K_EDGES
bool in_row(int block, int chunk) { return chunk_start(block, chunk) < DEPTH; }
#else
bool in_row(int block, int chunk) { return true; }
#endif

// A chunk past the end of k is moved to the last one, so that its loads need no branch.
Position locate_chunk(Index column, int block, int chunk) {
  Position at;
  at[COLUMN_AXIS] = column;
  at[K_AXIS] = in_row(block, chunk) ? chunk_start(block, chunk) : DEPTH - LANES;
  return at;
}
