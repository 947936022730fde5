// Stage $S: the $REDUCTION of each row.
$T result$S[SLOT_ROWS];

$T join$S($T a, $T b) { return $JOIN; }

void start$S() {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) result$S[row] = $IDENTITY;
}

void add$S($T terms[LANES]) {
#if ACROSS
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    result$S[row] = join$S(result$S[row], terms[row]);
  }
#else
  [[unroll]] for (int e = 1; e < LANES; ++e) terms[0] = join$S(terms[0], terms[e]);
  result$S[0] = join$S(result$S[0], terms[0]);
#endif
}

// Gives every member the whole team's result.
#if ALONE
void combine$S() {}
#elif SHUFFLES
#if SPANS_SUBGROUPS
shared $T subgroups$S[THREADS / SUBGROUP_SIZE];
#endif
void combine$S() {
  $T value = result$S[0];
  [[unroll]] for (uint bit = 1; bit < SUBGROUP_SIZE; bit *= 2) {
    if (bit < TEAM) value = join$S(value, $SHUFFLED);
  }
#if SPANS_SUBGROUPS
  uint count = uint(TEAM) / SUBGROUP_SIZE;
  if (count > 1) {
    if (gl_SubgroupInvocationID == 0) subgroups$S[gl_SubgroupID] = value;
    barrier();
    uint first = (gl_SubgroupID & ~(count - 1)) + (gl_SubgroupInvocationID & (count - 1));
    value = subgroups$S[first];
    for (uint i = SUBGROUP_SIZE; i < count; i += SUBGROUP_SIZE) {
      value = join$S(value, subgroups$S[first + i]);
    }
    [[unroll]] for (uint bit = 1; bit < SUBGROUP_SIZE; bit *= 2) {
      if (bit < count) value = join$S(value, $SHUFFLED);
    }
  }
#endif
  result$S[0] = value;
}
#else
void combine$S() {
  for (int width = TEAM / 2; width > 0; width /= 2) {
    if (member >= width && member < 2 * width) {
      [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) $TREE[row][thread] = result$S[row];
    }
    barrier();
    if (member < width) {
      [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
        result$S[row] = join$S(result$S[row], $TREE[row][thread + width * MEMBER_STRIDE]);
      }
    }
  }
  if (member == 0) {
    [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) $TREE[row][thread] = result$S[row];
  }
  barrier();
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    result$S[row] = $TREE[row][thread - member * MEMBER_STRIDE];
  }
}
#endif
#if STREAMED

$T saved$S(Index part, int row) { return $CELL(cell($S, part, row)).value; }

void save$S(Index part) {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) $CELL(cell($S, part, row)).value = result$S[row];
}

void absorb$S(Index part) {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) {
    result$S[row] = join$S(result$S[row], saved$S(part, row));
  }
}

void restore$S() {
  [[unroll]] for (int row = 0; row < SLOT_ROWS; ++row) result$S[row] = saved$S(splits, row);
}
#endif
