// Merges pairs of lists. A workgroup makes one tile of a merged list: it finds where the tile's two
// ends cut the lists, copies what lies between the cuts to shared memory, and merges it there.
shared int cuts[2];

Lists from;
int64_t left_start, right_start;
int left_length, right_length;

// How many of the first `rank` entries of the merge come from the left list. Each step of the
// search probes several places at once, since its time is that of waiting for memory.
int cut_at(int rank) {
  int low = max(rank - right_length, 0), high = min(rank, left_length);
  while (low < high) {
    int stride = (high - low - 1) / (SEARCHES + 1) + 1, passed = 0;
    [[unroll]] for (int i = 1; i <= SEARCHES; ++i) {
      int offset = i * stride - 1, middle = low + min(offset, high - low - 1);
      Key left = listed_key(from, left_start + middle);
      Key right = listed_key(from, right_start + (rank - 1 - middle));
      passed += int(offset < high - low) & int(left <= right);
    }
    low += passed * stride;
    if (passed < SEARCHES) high = low + min(stride - 1, high - low);
  }
  return low;
}

void run() {
  from = lists_after(pass - 1);
  Lists to = lists_after(pass);
  Index tiles = ceil_div(to.room, Index(TILE)), line = quotient(workgroup, tiles);
  Index row = quotient(line, to.count), list = line - row * to.count;
  int thread = int(gl_LocalInvocationIndex), first_rank = int(workgroup - line * tiles) * TILE;
  int count = min(int(list_length(to, list)) - first_rank, TILE);
  if (count <= 0) return;
  left_start = list_start(from, row, 2 * list);
  right_start = left_start + from.room;
  left_length = int(list_length(from, 2 * list));
  right_length = int(list_length(from, 2 * list + 1));
  for (int end = thread; end < 2; end += THREADS) cuts[end] = cut_at(first_rank + end * count);
  barrier();

  int lefts = cuts[1] - cuts[0];
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    int entry = min(i * THREADS + thread, count - 1);
    int64_t source = entry < lefts ? left_start + (cuts[0] + entry)
                                   : right_start + (first_rank - cuts[1] + entry);
    item_keys[i] = listed_key(from, source);
    item_positions[i] = listed_position(from, source);
  }
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    tile_keys[padded(i * THREADS + thread)] = item_keys[i];
    tile_positions[padded(i * THREADS + thread)] = item_positions[i];
  }
  barrier();
  merge_items(0, lefts, count, min(thread * ITEMS, count));
  barrier();
  share_items(thread * ITEMS);
  barrier();
  for (int entry = thread; entry < count; entry += THREADS) {
    Index rank = Index(first_rank + entry);
    place(to, row, list, rank, tile_keys[padded(entry)], tile_positions[padded(entry)]);
  }
}
