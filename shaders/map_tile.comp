// A workgroup reads a tile down its columns, and writes it along its rows.
void run() {
  Index tiles_across = ceil_div(COLUMNS, Index(TILE_COLUMNS));
  Index tiles_down = ceil_div(ROWS, Index(TILE_ROWS));
  Index band = quotient(workgroup, tiles_across);
  Index plane = quotient(band, tiles_down);
  Index top = (band - plane * tiles_down) * TILE_ROWS;
  Index left = (workgroup - band * tiles_across) * TILE_COLUMNS;
  Position at = origin();
  locate_plane(at, plane);

  // Past an edge it reads the edge again, so that no branch holds the loads back.
  [[unroll]] for (uint i = 0; i < TILE_ROWS * TILE_COLUMNS / TILE_LANES; i += THREADS) {
    uint cell = (i + gl_LocalInvocationIndex) * TILE_LANES;
    int row = int(cell % TILE_ROWS), column = int(cell / TILE_ROWS);
    at[ROW_AXIS] = min(top + row, ROWS - TILE_LANES);
    at[RANK - 1] = min(left + column, COLUMNS - 1);
    fetch(at, row, column);
  }
  barrier();
  [[unroll]] for (uint i = 0; i < TILE_ROWS * TILE_COLUMNS / LANES; i += THREADS) {
    uint cell = (i + gl_LocalInvocationIndex) * LANES;
    int row = int(cell / TILE_COLUMNS), column = int(cell % TILE_COLUMNS);
    at[ROW_AXIS] = top + row;
    at[RANK - 1] = left + column;
    if (at[ROW_AXIS] < ROWS && at[RANK - 1] < COLUMNS) finish(at, row, column);
  }
}
