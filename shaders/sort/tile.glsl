// A tile of entries in shared memory, and the ITEMS consecutive ones that this thread holds.
shared Key tile_keys[SHARED_ENTRIES];
shared int tile_positions[SHARED_ENTRIES];
Key item_keys[ITEMS];
int item_positions[ITEMS];

// Padding puts the items of adjacent threads in different banks.
int padded(int entry) { return entry + (entry >> 5); }

void share_items(int first) {
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    tile_keys[padded(first + i)] = item_keys[i];
    tile_positions[padded(first + i)] = item_positions[i];
  }
}

// Takes the items from `rank` on of the merge of two lists in the tile: the left from `left` up to
// `right`, and the right from there up to `end`. Of equal keys, the left one comes first. Items
// past the end of the merge are undefined.
void merge_items(int left, int right, int end, int rank) {
  // A binary search finds how many of the entries before `rank` come from the left.
  int low = max(rank - (end - right), 0), high = min(rank, right - left);
  while (low < high) {
    int middle = (low + high) >> 1;
    if (tile_keys[padded(left + middle)] <= tile_keys[padded(right + rank - 1 - middle)]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  int a = left + low, b = right + rank - low;
  Key a_key = tile_keys[padded(a)], b_key = tile_keys[padded(b)];
  [[unroll]] for (int i = 0; i < ITEMS; ++i) {
    bool from_left = a < right && (b >= end || a_key <= b_key);
    int taken = from_left ? a : b;
    item_keys[i] = from_left ? a_key : b_key;
    item_positions[i] = tile_positions[padded(taken)];
    int following = min(taken + 1, end);
    Key next = tile_keys[padded(following)];
    a = from_left ? following : a;
    b = from_left ? b : following;
    a_key = from_left ? next : a_key;
    b_key = from_left ? b_key : next;
  }
}
