// Pass $N over a row that is a single block, and stays in registers.
void row_pass$N(Position at) {
  $Init
  process_block$N(at, Index(0));
  $AllReduce
}
