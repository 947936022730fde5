void sweep$N(Position at) {
  $START
  if (LENGTH > 0) walk$N(at, Index(0));
  $COMBINE
}
