// The table that says where each piece of an axis ends, which body it runs, and what that loads.
uint64_t piece_word(int piece, int column) {
  return launch.table.word[PIECE_TABLE + piece * PIECE_WORDS + column];
}

Index piece_end(int piece) { return Index(piece_word(piece, PIECE_END)); }

#if FEW_PIECES
int piece_at(Index position) {
  int piece = 0;
  [[unroll]] for (int i = 0; i + 1 < PIECES; ++i) piece += int(piece_end(i) <= position);
  return piece;
}

int body_of(int piece) { return piece; }
#else
int piece_at(Index position) {
  // Each step of a search waits for the last, so first try where equal pieces would put it.
  int piece = int(min(position / max(piece_end(0), Index(1)), Index(PIECES - 1)));
  Index start = piece_end(max(piece - 1, 0)), end = piece_end(piece);
  if ((piece == 0 || start <= position) && position < end) return piece;
  piece = 0;
  for (int count = PIECES; count > 1; count -= count / 2) {
    if (piece_end(piece + count / 2 - 1) <= position) piece += count / 2;
  }
  return piece;
}

int body_of(int piece) { return int(piece_word(piece, PIECE_BODY)); }

// The address that stands in, in this piece, for that of a buffer which a shared body loads from.
uint64_t moved_buffer(int piece, int column) {
  int slot = FIRST_BUFFER + int(piece_word(piece, column));
  return launch.table.word[slot] + piece_word(piece, column + 1);
}
#endif
