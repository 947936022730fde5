// A workgroup loads a tile into shared memory down its columns, and then computes and stores along
// its rows, so that both loads and stores are coalesced.
void run() {
  Index tiles_across = ceil_div(COLUMNS, Index(TILE_COLUMNS));
  Index tiles_down = ceil_div(ROWS, Index(TILE_ROWS));
  Index tile_row = quotient(workgroup, tiles_across);
  Index plane = quotient(tile_row, tiles_down);
  Index top = (tile_row - plane * tiles_down) * TILE_ROWS;
  Index left = (workgroup - tile_row * tiles_across) * TILE_COLUMNS;
  Position at = origin();
  locate_plane(at, plane);

  // Positions past an edge are clamped to it, so that no branch keeps the loads from overlapping.
  [[unroll]] for (uint i = 0; i < TILE_ROWS * TILE_COLUMNS / TILE_LANES; i += THREADS) {
    uint index = (i + gl_LocalInvocationIndex) * TILE_LANES;
    int row = int(index % TILE_ROWS), column = int(index / TILE_ROWS);
    at[ROW_AXIS] = min(top + row, ROWS - TILE_LANES);
    at[RANK - 1] = min(left + column, COLUMNS - 1);
    prefetch(at, row, column);
  }
  barrier();
  [[unroll]] for (uint i = 0; i < TILE_ROWS * TILE_COLUMNS / LANES; i += THREADS) {
    uint index = (i + gl_LocalInvocationIndex) * LANES;
    int row = int(index / TILE_COLUMNS), column = int(index % TILE_COLUMNS);
    at[ROW_AXIS] = top + row;
    at[RANK - 1] = left + column;
    if (at[ROW_AXIS] < ROWS && at[RANK - 1] < COLUMNS) compute(at, row, column);
  }
}
