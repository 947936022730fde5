#if STREAMED
void run() {
  Index groups = ceil_div(SLOTS, Index(WORKGROUP_SLOTS));
  Index part = quotient(workgroup, groups);
  Position at = join_team(workgroup - part * groups);
  if (!reduce_rows(at, part) || !live) return;
  bool stores = splits == 1 || pass == 2 * SWEEPS;
  if (member == 0 && (splits == 1 || !stores)) finish_rows(at);
#if PER_ELEMENT
  if (!stores) return;
  // From the end, where the cache may still hold what was read last. A split row has a workgroup
  // for each block.
  Index last = BLOCKS - 1 - part;
  for (Index block = last; block >= (splits == 1 ? Index(0) : last); --block) STORE_BLOCK(at, block);
#endif
}
#else
void run() {
  Position at = join_team(workgroup);
  reduce_rows(at);
  if (!live) return;
  if (member == 0) finish_rows(at);
#if PER_ELEMENT
  STORE_BLOCK(at, Index(0));
#endif
}
#endif
