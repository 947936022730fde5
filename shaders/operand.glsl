// Brings a tile of $t to shared memory in two steps, so that the next tile's loads can be in flight
// while this one is used. A tile is $T_LINES lines, each of $T_CHUNKS chunks of consecutive values.
const int $T_FETCHES = ($T_LINES * $T_CHUNKS + THREADS - 1) / THREADS;
Chunk $t_fetched[$T_FETCHES];

// The line, and the chunk within it, of one of this invocation's fetches, before `$t_down`.
ivec2 $t_place(int i) {
#if $T_EVEN
  uint number = gl_LocalInvocationIndex;
#else
  uint number = gl_LocalInvocationIndex + i * THREADS;
#endif
  uint line = number / $T_CHUNKS;
#if $T_INTERLEAVED
  // Lines four apart fall in different banks, so those are written together.
  line = line / 8 * 8 + line % 2 * 4 + line % 8 / 2;
#endif
  return ivec2(line, number % $T_CHUNKS);
}

#if $T_EVEN
// Fetches lie a constant number of lines apart, so all of them share one computed address.
int $t_down(int i) { return i * (THREADS / $T_CHUNKS); }
#else
int $t_down(int i) { return 0; }
#endif

bool $t_has(int i) {
  return (i + 1) * THREADS <= $T_LINES * $T_CHUNKS || $t_place(i).x + $t_down(i) < $T_LINES;
}

#if $T_PACKED
void fetch_$t(Index tile_number) {
  uint64_t start = workspace + (int64_t(tile_number) * ($T_LINES * $T_CHUNKS) + $t_packed_at) * 16;
  [[unroll]] for (int i = 0; i < $T_FETCHES; ++i) {
    uint64_t address = start + ($t_place(i).x * $T_CHUNKS + $t_place(i).y) * 16;
    if ($t_has(i)) $t_fetched[i] = ReadWords4(address + $t_down(i) * $T_CHUNKS * 16).value;
  }
}
#else
void fetch_$t(Position corner) {
  UNROLL for (int i = 0; i < $T_FETCHES; ++i) {
    Position at = corner;
    at[$T_LINE_AXIS] += $t_place(i).x;
    at[$T_RUN_AXIS] += $t_place(i).y * CHUNK;
    if ($t_has(i)) $t_fetched[i] = $t_chunk(at, $t_down(i));
  }
}
#endif

void stage_$t(int start) {
  UNROLL for (int i = 0; i < $T_FETCHES; ++i) {
    if (!$t_has(i)) continue;
#if $T_TRANSPOSED
    int line = $t_place(i).x + $t_down(i), first = start + $t_place(i).y * 4 * $T_PITCH;
    [[unroll]] for (int e = 0; e < 4; ++e) {
      tile[first + e * $T_PITCH + (line >> 2)][line & 3] = $t_fetched[i][e];
    }
#else
    int first = $t_place(i).x * $T_PITCH + $t_place(i).y;
    tile[start + first + $t_down(i) * $T_PITCH] = $t_fetched[i];
#endif
  }
}
#if $T_FRAGMENT

// The fragment whose first element is at this row and column of the staged tile.
$T_FRAGMENT_TYPE $t_fragment(int start, int row, int column) {
  $T_FRAGMENT_TYPE fragment;
#if $T_ROW_MAJOR
  coopMatLoad(fragment, tile, start + row * $T_PITCH + (column >> 3), $T_PITCH,
              gl_CooperativeMatrixLayoutRowMajor);
#else
  coopMatLoad(fragment, tile, start + column * $T_PITCH + (row >> 3), $T_PITCH,
              gl_CooperativeMatrixLayoutColumnMajor);
#endif
  return fragment;
}
#endif
