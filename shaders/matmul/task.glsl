// What one workgroup computes: a tile of the result, over its split's blocks of K.
struct Task {
  Position corner;
  Index batch, tile_row, tile_column, slice, first_block, end_block;
};

Task find_task() {
  Index rows = ceil_div(M, TILE_M), columns = ceil_div(N, TILE_N);
  Task task;
  task.slice = quotient(workgroup, rows * columns);
#if KNOWS_ITS_BLOCKS
  const Index split = 0;
#else
  Index split = quotient(task.slice, BATCHES);
#endif
  task.batch = task.slice - split * BATCHES;
  // In this order, workgroups that run at the same time cover a nearly square patch of the result,
  // and so share the most loads in the cache.
  grouped_order(workgroup - task.slice * rows * columns, rows, columns, task.tile_row,
                task.tile_column);
  task.first_block = split * blocks_per_split;
  task.end_block = min(task.first_block + blocks_per_split, ceil_div(K, TILE_K));
  task.corner = origin();
  locate_batch(task.corner, task.batch);
  task.corner[M_AXIS] = task.tile_row * TILE_M;
  task.corner[N_AXIS] = task.tile_column * TILE_N;
  return task;
}
