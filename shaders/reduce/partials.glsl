#define BLOCKS ceil_div(LENGTH, Index(BLOCK))

// Where one part of a split row leaves a stage's result. The merged result is at part `splits`.
uint64_t partial_address(int stage, Index part, int row) {
  int64_t index = int64_t(row_set) * (splits + 1) + part;
  return workspace + uint64_t(((index * STAGES + stage) * SET_ROWS + row) * PARTIAL_BYTES);
}
