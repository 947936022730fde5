// What one workgroup computes: a tile of the result, over its split's blocks of K.
struct Work {
  Position corner;
  Index batch, tile_row, tile_column, slice, first_block, end_block;
};

Work find_work() {
  Index rows = ceil_div(M, TILE_M), columns = ceil_div(N, TILE_N);
  Work work;
  work.slice = quotient(workgroup, rows * columns);
  Index split = quotient(work.slice, BATCHES);
  work.batch = work.slice - split * BATCHES;
  // Workgroups that run together cover a patch that is nearly square, and so share the most loads.
  banded(workgroup - work.slice * rows * columns, rows, columns, work.tile_row, work.tile_column);
  work.first_block = split * blocks_per_split;
  work.end_block = min(work.first_block + blocks_per_split, ceil_div(K, TILE_K));
  work.corner = origin();
  place_batch(work.corner, work.batch);
  work.corner[M_AXIS] = work.tile_row * TILE_M;
  work.corner[N_AXIS] = work.tile_column * TILE_N;
  return work;
}
