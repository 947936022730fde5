#define BLOCKS ceil_div(LENGTH, Index(BLOCK))

// Where one part of a split row leaves a stage's result. Part `splits` is the whole row's.
uint64_t cell(int stage, Index part, int row) {
  int64_t place = int64_t(slot) * (splits + 1) + part;
  return workspace + uint64_t(((place * STAGES + stage) * SLOT_ROWS + row) * CELL_BYTES);
}
