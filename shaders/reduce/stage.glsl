// Stage $S: the $REDUCTION of each row.
$T result$S[SET_ROWS];

$T combine$S($T a, $T b) { return $COMBINE; }

void init$S() {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) result$S[row] = $IDENTITY;
}

void accumulate$S($T terms[LANES]) {
#if ACROSS
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    result$S[row] = combine$S(result$S[row], terms[row]);
  }
#else
  [[unroll]] for (int e = 1; e < LANES; ++e) terms[0] = combine$S(terms[0], terms[e]);
  result$S[0] = combine$S(result$S[0], terms[0]);
#endif
}

// Combines the results of a group's threads, and leaves the outcome in all of them.
#if ONE_THREAD_GROUPS
void all_reduce$S() {}
#elif SHUFFLES
#if SPANS_SUBGROUPS
shared $T subgroups$S[THREADS / SUBGROUP_SIZE];
#endif
void all_reduce$S() {
  $T value = result$S[0];
  [[unroll]] for (uint bit = 1; bit < SUBGROUP_SIZE; bit *= 2) {
    if (bit < GROUP_SIZE) value = combine$S(value, $SHUFFLED);
  }
#if SPANS_SUBGROUPS
  uint count = uint(GROUP_SIZE) / SUBGROUP_SIZE;
  if (count > 1) {
    if (gl_SubgroupInvocationID == 0) subgroups$S[gl_SubgroupID] = value;
    barrier();
    uint first = (gl_SubgroupID & ~(count - 1)) + (gl_SubgroupInvocationID & (count - 1));
    value = subgroups$S[first];
    for (uint i = SUBGROUP_SIZE; i < count; i += SUBGROUP_SIZE) {
      value = combine$S(value, subgroups$S[first + i]);
    }
    [[unroll]] for (uint bit = 1; bit < SUBGROUP_SIZE; bit *= 2) {
      if (bit < count) value = combine$S(value, $SHUFFLED);
    }
  }
#endif
  result$S[0] = value;
}
#else
void all_reduce$S() {
  for (int width = GROUP_SIZE / 2; width > 0; width /= 2) {
    if (group_thread >= width && group_thread < 2 * width) {
      [[unroll]] for (int row = 0; row < SET_ROWS; ++row) $TREE[row][thread] = result$S[row];
    }
    barrier();
    if (group_thread < width) {
      [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
        result$S[row] = combine$S(result$S[row], $TREE[row][thread + width * THREAD_STRIDE]);
      }
    }
  }
  if (group_thread == 0) {
    [[unroll]] for (int row = 0; row < SET_ROWS; ++row) $TREE[row][thread] = result$S[row];
  }
  barrier();
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    result$S[row] = $TREE[row][thread - group_thread * THREAD_STRIDE];
  }
}
#endif
#if STREAMED

$T load_partial$S(Index part, int row) { return $PARTIAL(partial_address($S, part, row)).value; }

void store_partial$S(Index part) {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    $PARTIAL(partial_address($S, part, row)).value = result$S[row];
  }
}

void merge_partial$S(Index part) {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) {
    result$S[row] = combine$S(result$S[row], load_partial$S(part, row));
  }
}

void load_result$S() {
  [[unroll]] for (int row = 0; row < SET_ROWS; ++row) result$S[row] = load_partial$S(splits, row);
}
#endif
