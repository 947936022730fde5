// The orders in which workgroups take their work, in paragraphs as in common.glsl.

// Numbers a grid down the columns of each band of rows.
void banded(Index number, Index rows, Index columns, out Index row, out Index column) {
  const int BAND = 16;
  Index first = quotient(number, BAND * columns) * BAND, within = number - first * columns;
  Index height = min(Index(BAND), rows - first);
  column = quotient(within, height);
  row = first + within - column * height;
}

// The block that a workgroup takes at this step, out of `count`. Workgroups that share an operand
// would all wait for memory at every step if they took its blocks in the same order. With orders
// that differ within each group of eight, the first step brings the whole group into the cache.
Index staggered(Index step, Index count, Index place) {
  return step < (count & ~7) ? step ^ (place & 7) : step;
}
