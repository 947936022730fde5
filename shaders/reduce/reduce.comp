#if STREAMED
// A workgroup takes one part of each of its rows. When rows are split, the last dispatch only
// stores the elements, and the one before it stores the results for each row.
void run() {
  Index row_tiles = ceil_div(ROW_SETS, Index(SETS_PER_WORKGROUP));
  Index part = quotient(workgroup, row_tiles);
  Position at = locate_thread(workgroup - part * row_tiles);
  if (!reduce_rows(at, part) || !in_bounds) return;
  bool stores = splits == 1 || pass == 2 * ROW_PASSES;
  if (group_thread == 0 && (splits == 1 || !stores)) store_rows(at);
#if PER_ELEMENT
  if (!stores) return;
  // Blocks are taken last first, since those read most recently may still be in the cache. A split
  // row has a workgroup for each block.
  Index last = BLOCKS - 1 - part;
  for (Index block = last; block >= (splits == 1 ? Index(0) : last); --block) {
    STORE_BLOCK(at, block);
  }
#endif
}
#else
// A workgroup reads its rows once, reduces them, and stores the results.
void run() {
  Position at = locate_thread(workgroup);
  reduce_rows(at);
  if (!in_bounds) return;
  if (group_thread == 0) store_rows(at);
#if PER_ELEMENT
  STORE_BLOCK(at, Index(0));
#endif
}
#endif
