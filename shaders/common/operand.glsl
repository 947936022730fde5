// Copies a tile of $t to shared memory in two steps: `fetch_$t` loads it into registers, and
// `stage_$t` writes it out. So the next tile's loads can be in flight while this one is used. A
// tile is $T_LINES lines, each of $T_CHUNKS chunks of consecutive values.
const int $T_FETCHES = $Fetches;
#if $T_QUANTIZED
$T_STORED $t_fetched[$T_FETCHES];
#else
Chunk $t_fetched[$T_FETCHES];
#endif

// The line, and the chunk within it, of this thread's fetch `i`. `$t_line_offset` adds to the line.
ivec2 $t_position(int i) {
#if $T_SAME_COLUMN
  uint number = gl_LocalInvocationIndex;
#else
  uint number = gl_LocalInvocationIndex + i * THREADS;
#endif
  uint line = number / $T_CHUNKS;
#if $T_INTERLEAVED
  // Lines that are four apart fall in different banks, so adjacent threads write those together.
  line = line / 8 * 8 + line % 2 * 4 + line % 8 / 2;
#endif
  return ivec2(line, number % $T_CHUNKS);
}

#if $T_SAME_COLUMN
// A thread's fetches lie a constant number of lines apart, so they share one address computation.
int $t_line_offset(int i) { return i * (THREADS / $T_CHUNKS); }
#else
int $t_line_offset(int i) { return 0; }
#endif

bool $t_in_tile(int i) {
  return (i + 1) * THREADS <= $T_LINES * $T_CHUNKS ||
         $t_position(i).x + $t_line_offset(i) < $T_LINES;
}

#if $T_PACKED
void fetch_$t(Index tile_number) {
  uint64_t start = workspace + (int64_t(tile_number) * ($T_LINES * $T_CHUNKS) + $t_packed_at) * 16;
  [[unroll]] for (int i = 0; i < $T_FETCHES; ++i) {
    uint64_t address = start + ($t_position(i).x * $T_CHUNKS + $t_position(i).y) * 16;
    if ($t_in_tile(i)) $t_fetched[i] =
        ReadWords4(address + $t_line_offset(i) * $T_CHUNKS * 16).value;
  }
}
#else
void fetch_$t(Position corner) {
  UNROLL for (int i = 0; i < $T_FETCHES; ++i) {
    Position at = corner;
    at[$T_LINE_AXIS] += $t_position(i).x;
    at[$T_RUN_AXIS] += $t_position(i).y * CHUNK;
    if ($t_in_tile(i)) $t_fetched[i] = $t_chunk(at, $t_line_offset(i));
  }
}
#endif

void stage_$t(int start) {
  UNROLL for (int i = 0; i < $T_FETCHES; ++i) {
    if (!$t_in_tile(i)) continue;
#if $T_QUANTIZED
    Chunk chunk = $t_decode($t_fetched[i]);
#else
    Chunk chunk = $t_fetched[i];
#endif
#if $T_TRANSPOSED
    int line = $t_position(i).x + $t_line_offset(i),
        first = start + $t_position(i).y * 4 * $T_PITCH;
    [[unroll]] for (int e = 0; e < 4; ++e) {
      smem[first + e * $T_PITCH + (line >> 2)][line & 3] = chunk[e];
    }
#else
    int first = $t_position(i).x * $T_PITCH + $t_position(i).y;
    smem[start + first + $t_line_offset(i) * $T_PITCH] = chunk;
#endif
  }
}
#if $T_FRAGMENT

// The fragment whose first element is at this row and column of the staged tile.
$T_FRAGMENT_TYPE $t_fragment(int start, int row, int column) {
  $T_FRAGMENT_TYPE fragment;
#if $T_ROW_MAJOR
  coopMatLoad(fragment, smem, start + row * $T_PITCH + (column >> 3), $T_PITCH,
              gl_CooperativeMatrixLayoutRowMajor);
#else
  coopMatLoad(fragment, smem, start + column * $T_PITCH + (row >> 3), $T_PITCH,
              gl_CooperativeMatrixLayoutColumnMajor);
#endif
  return fragment;
}
#endif
