// The orders in which workgroups take their tiles and blocks. As in common.glsl, each paragraph
// defines one name, and is printed only in the shaders that use it.

// Finds the row and column of the tile with this number. The grid is cut into bands of GROUP_ROWS
// rows, and each band is numbered column by column.
void grouped_order(Index number, Index rows, Index columns, out Index row, out Index column) {
  const int GROUP_ROWS = 16;
  Index first = quotient(number, GROUP_ROWS * columns) * GROUP_ROWS,
        within = number - first * columns;
  Index height = min(Index(GROUP_ROWS), rows - first);
  column = quotient(within, height);
  row = first + within - column * height;
}

// The block that a workgroup takes at this step, out of `count`. If workgroups that share an
// operand all took its blocks in the same order, they would all wait for memory at every step. So
// they permute each eight blocks differently, and the first step brings all eight into the cache.
Index staggered(Index step, Index count, Index stagger) {
  return step < (count & ~7) ? step ^ (stagger & 7) : step;
}
