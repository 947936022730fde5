// A target's claim is one more than the position of its last source, or 0 if it has none.
uint64_t claim_address(Position at, Index target) {
  return workspace + uint64_t((int64_t($Row) * TARGETS + target) * 4);
}
