// Merges several lists into one. Each thread takes one entry, whose new rank is its own plus the
// number of entries that precede it in each other list. It searches a few of those at a time.
void run() {
  Lists from = lists_after(pass - 1), to = lists_after(pass);
  Index number = workgroup * THREADS + Index(gl_LocalInvocationIndex);
  Index line = quotient(number, from.room), rank = number - line * from.room;
  Index row = quotient(line, from.count), own = line - row * from.count;
  if (row >= ROWS || rank >= list_length(from, own)) return;
  Key key = listed_key(from, int64_t(number));
  int position = listed_position(from, int64_t(number));

  Index list = own >> int(ways_log2), end = min((list + 1) << int(ways_log2), from.count);
  for (Index first = list << int(ways_log2); first < end && rank < to.room; first += SEARCHES) {
    int64_t starts[SEARCHES];
    int lengths[SEARCHES], before[SEARCHES];
    [[unroll]] for (int i = 0; i < SEARCHES; ++i) {
      starts[i] = list_start(from, row, min(first + i, end - 1));
      lengths[i] = first + i == own ? 0 : int(list_length(from, first + i));
      before[i] = 0;
    }
    for (int stride = 1 << findMSB(int(from.room)); stride > 0; stride >>= 1) {
      Key probes[SEARCHES];
      [[unroll]] for (int i = 0; i < SEARCHES; ++i) {
        bool inside = stride <= lengths[i] - before[i];
        probes[i] = listed_key(from, starts[i] + (inside ? before[i] + stride - 1 : 0));
      }
      [[unroll]] for (int i = 0; i < SEARCHES; ++i) {
        bool inside = stride <= lengths[i] - before[i], earlier_list = first + i < own;
        bool precedes = earlier_list ? probes[i] <= key : probes[i] < key;
        if (inside && precedes) before[i] += stride;
      }
    }
    [[unroll]] for (int i = 0; i < SEARCHES; ++i) rank += before[i];
  }
  if (rank < to.room) place(to, row, list, rank, key, position);
}
