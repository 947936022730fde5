// Puts an entry at its rank in one of the lists that this pass makes.
void place(Lists lists, Index row, Index list, Index rank, Key key, int position) {
#if STORES
#if MERGES
  if (pass < last_pass) {
    int64_t entry = list_start(lists, row, list) + rank;
    write_key(lists.keys + uint64_t(entry * KEY_BYTES), key);
    write_i32(lists.positions + uint64_t(entry * 4), position);
    return;
  }
#endif
  Position at = origin();
  locate_row(at, row);
  at[RANK - 1] = rank;
  store(at, int64_t(position));
#else
  int64_t entry = list_start(lists, row, list) + rank;
  write_key(lists.keys + uint64_t(entry * KEY_BYTES), key);
  write_i32(lists.positions + uint64_t(entry * 4), position);
#endif
}
