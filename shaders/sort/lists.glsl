// The sorted lists that one pass leaves in the workspace. Each list comes from `width` consecutive
// entries of a row, and keeps the first `room` of them in order. A row's last list may have fewer.
struct Lists {
  Index width, room, count;
  uint64_t keys, positions;
};

Lists lists_after(int sort_pass) {
  Lists lists;
  lists.width = Index(min(int64_t(TILE) << (sort_pass * int(ways_log2)), int64_t(LENGTH)));
  lists.room = min(lists.width, RANKS);
  lists.count = quotient(LENGTH - 1, lists.width) + 1;
  lists.keys = workspace + uint64_t((sort_pass & 1) * entries * (KEY_BYTES + 4));
  lists.positions = lists.keys + uint64_t(entries * KEY_BYTES);
  return lists;
}

// The number of a list's first entry, among those of all rows.
int64_t list_start(Lists lists, Index row, Index list) {
  return int64_t(row * lists.count + list) * lists.room;
}

Index list_length(Lists lists, Index list) {
  return list < lists.count ? min(lists.room, LENGTH - list * lists.width) : Index(0);
}

Key listed_key(Lists lists, int64_t entry) {
  return read_key(lists.keys + uint64_t(entry * KEY_BYTES));
}

int listed_position(Lists lists, int64_t entry) {
  return read_i32(lists.positions + uint64_t(entry * 4));
}
