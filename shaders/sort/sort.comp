// Sorts a tile, which holds several short rows or a piece of a long one. Each row takes a span of
// the tile, and is padded with the highest key. The sort is stable, so the padding stays last.
void sort_items() {
  [[unroll]] for (int sweep = 0; sweep < ITEMS; ++sweep) {
    [[unroll]] for (int i = 0; i + 1 < ITEMS; ++i) {
      if ((i & 1) != (sweep & 1)) continue;
      Key a = item_keys[i], b = item_keys[i + 1];
      int a_position = item_positions[i], b_position = item_positions[i + 1];
      bool swaps = b < a;
      item_keys[i] = swaps ? b : a;
      item_keys[i + 1] = swaps ? a : b;
      item_positions[i] = swaps ? b_position : a_position;
      item_positions[i + 1] = swaps ? a_position : b_position;
    }
  }
}

void run() {
  Lists lists = lists_after(0);
  int thread = int(gl_LocalInvocationIndex), span_bits = int(span_log2), span = 1 << span_bits;
  Index row_tile = quotient(workgroup, lists.count), list = workgroup - row_tile * lists.count;
  Index first_row = row_tile * (TILE >> span_bits);
  int first_source = int(list) * TILE;

  // Padding reads the last real key, so that the loads need no branch and overlap.
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    int entry = i * THREADS + thread;
    Index source = Index(first_source + (entry & (span - 1)));
    Position at = origin();
    locate_row(at, min(first_row + (entry >> span_bits), ROWS - 1));
    at[RANK - 2] = min(source, LENGTH - 1);
    key_at(at, item_keys[i]);
    if (source >= LENGTH) item_keys[i] = HIGHEST_KEY;
  }
  [[unroll]] for (int i = 0; i < ITEMS; ++i) tile_keys[padded(i * THREADS + thread)] = item_keys[i];
  barrier();
  int first = thread * ITEMS;
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    item_keys[i] = tile_keys[padded(first + i)];
    item_positions[i] = first_source + ((first + i) & (span - 1));
  }
  sort_items();
  share_items(first);
  barrier();

  // Pairs of lists are merged until each span has one. Once lists are as long as the result, they
  // grow no longer, and each round leaves half as many entries.
  int length_bits = findLSB(ITEMS), remaining = TILE;
  [[dont_unroll]] for (int width = ITEMS; width < span; width *= 2) {
    int length = 1 << length_bits;
    if (length_bits < kept_log2) ++length_bits;
    else remaining >>= 1;
    int left = (first >> length_bits) * 2 * length, rank = first & ((1 << length_bits) - 1);
    if (first < remaining) merge_items(left, left + length, left + 2 * length, rank);
    barrier();
    if (first < remaining) share_items(first);
    barrier();
  }

  Index ranks = list_length(lists, list);
  for (int entry = thread; entry < remaining; entry += THREADS) {
    Index row = first_row + (entry >> length_bits), rank = Index(entry & ((1 << length_bits) - 1));
    if (row >= ROWS || rank >= ranks) continue;
    place(lists, row, list, rank, tile_keys[padded(entry)], tile_positions[padded(entry)]);
  }
}
