// Gives whether this pass goes on. A split row has two passes here: its parts, then their merge.
bool sweep$N(Position at, Index part) {
  if (pass > 2 * $N + 1) {
    $RESTORE
    return true;
  }
  bool merges = pass == 2 * $N + 1;
  $START
  if (merges) {
    for (Index other = member; other < splits; other += TEAM) {
      $ABSORB
    }
  } else {
    for (Index block = part; block < BLOCKS; block += splits) walk$N(at, block);
  }
  $COMBINE
#if ONLINE
  if (merges || splits == 1) {
    $CONCLUDE
  }
#endif
  if (splits == 1) return true;
  if (live && member == 0) {
    Index place = merges ? splits : part;
    $SAVE
  }
  return merges && $N == SWEEPS - 1;
}
