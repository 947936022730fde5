// Each source claims its target. A maximum doesn't depend on the order in which the threads run.
void run() {
  Index source = locate_thread(SOURCES);
  if (source < 0) return;
#if VALUE_EFFECTS
  source_effects(along(SOURCE_AXIS, source));
#endif
  // Outer positions that have the same indices share their claims.
  if ($Repeats) return;
  Index target;
  index_at(along(SOURCE_AXIS, source), target);
  if (target >= 0) atomicMax(WriteWords1(claim_address(outer, target)).value, uint(source) + 1u);
}
