void fetch_row_block(int block) {
  [[unroll]] for (int chunk = 0; chunk < CHUNKS; ++chunk) {
    fetch_row(locate_chunk(Index(0), block, chunk), chunk);
  }
}
