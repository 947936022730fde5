void sweep$N(Position at) {
  $START
  walk$N(at, Index(0));
  $COMBINE
}
