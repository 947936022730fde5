// Pass $N over a streamed row. A split row takes two dispatches for it, which `pass` tells apart:
// one reduces each part, and the next merges the parts. Later dispatches only load the result.
// Gives whether this dispatch has more to do.
bool row_pass$N(Position at, Index part) {
  if (pass > 2 * $N + 1) {
    $LoadResult
    return true;
  }
  bool merges = pass == 2 * $N + 1;
  $Init
  if (merges) {
    for (Index other = group_thread; other < splits; other += GROUP_SIZE) {
      $MergePartial
    }
  } else {
    for (Index block = part; block < BLOCKS; block += splits) process_block$N(at, block);
  }
  $AllReduce
#if ONLINE$N
  if (merges || splits == 1) {
    $Finalize
  }
#endif
  if (splits == 1) return true;
  if (in_bounds && group_thread == 0) {
    Index index = merges ? splits : part;
    $StorePartial
  }
  return merges && $N == ROW_PASSES - 1;
}
