// A subgroup's share of a result, as ROWS x COLUMNS cooperative-matrix fragments.
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
Sum sum[ROWS][COLUMNS];

void subgroup_sync() {
#if COMPACT
  // On a CPU a subgroup is one vector. Mesa would take a control barrier for the whole workgroup's.
  memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
#else
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
#endif
}

void clear_sums() {
  [[unroll]] for (int i = 0; i < ROWS; ++i) {
    UNROLL for (int j = 0; j < COLUMNS; ++j) sum[i][j] = Sum(0.0);
  }
}

// The store hook wants runs of neighbours, which fragments scatter over the subgroup. So the sums
// pass through shared memory, a slab of SLAB fragments at a time.
const int SLAB_RUNS = SLAB_LENGTH / RESULT_RUN, SLAB_PITCH = SLAB_LENGTH / 4 + 1;
const int SLAB_STEPS = (SLAB_LINES * SLAB_RUNS - 1) / SUBGROUP_SIZE + 1;

int slab_start() { return int(gl_SubgroupID) * SLAB_LINES * SLAB_PITCH; }

// Reads this invocation's run at a step, if it has one, and moves `at` from the corner to it.
bool take_run(int step, inout Position at, out float run[RESULT_RUN]) {
  uint number = gl_SubgroupInvocationID + step * SUBGROUP_SIZE;
  if (SLAB_LINES * SLAB_RUNS % SUBGROUP_SIZE != 0 && number >= SLAB_LINES * SLAB_RUNS) return false;
  int line = int(number / SLAB_RUNS), first = int(number % SLAB_RUNS) * RESULT_RUN;
  [[unroll]] for (int e = 0; e < RESULT_RUN; e += 4) {
    vec4 four = uintBitsToFloat(tile[slab_start() + line * SLAB_PITCH + ((first + e) >> 2)]);
    [[unroll]] for (int c = 0; c < min(RESULT_RUN, 4); ++c) {
      run[e + c] = four[RESULT_RUN < 4 ? (first & 3) + c : c];
    }
  }
  at[RESULT_LINE_AXIS] += line;
  at[RESULT_RUN_AXIS] += first;
  return true;
}

void finish_slab(Position corner, Index slice) {
  float run[RESULT_RUN];
#if UNROLLS_SLAB
  // Most slabs need no checks. Then the store hook's own loads overlap.
  bool inside = corner[RESULT_LINE_AXIS] + SLAB_LINES <= RESULT_LINES &&
                corner[RESULT_RUN_AXIS] + SLAB_LENGTH <= RESULT_LENGTH;
  if (splits == 1 && (inside || RESULT_EDGES == 0)) {
    [[unroll]] for (int step = 0; step < SLAB_STEPS; ++step) {
      Position at = corner;
      if (take_run(step, at, run)) store(at, run);
    }
    return;
  }
#endif
  [[dont_unroll]] for (int step = 0; step < SLAB_STEPS; ++step) {
    Position at = corner;
    if (take_run(step, at, run)) finish(at, slice, run);
  }
}

// The loop stays rolled, and picks out its fragments, so as not to repeat the store hook's code.
void finish_sums(Position corner, Index slice) {
  barrier();
  [[dont_unroll]] for (int slab = 0; slab < ROWS * COLUMNS / SLAB; ++slab) {
    UNROLL for (int s = 0; s < ROWS * COLUMNS / SLAB; ++s) {
      if (s != slab) continue;
      UNROLL for (int f = s * SLAB; f < (s + 1) * SLAB; ++f) {
#if RESULT_ROW_MAJOR
        coopMatStore(sum[f / COLUMNS][f % COLUMNS], tile, slab_start() + f % SLAB * FRAGMENT_N / 4,
                     SLAB_PITCH, gl_CooperativeMatrixLayoutRowMajor);
#else
        coopMatStore(sum[f % ROWS][f / ROWS], tile, slab_start() + f % SLAB * FRAGMENT_M / 4,
                     SLAB_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
#endif
      }
    }
    subgroup_sync();
    Position at = corner;
    at[RESULT_LINE_AXIS] += slab / SLABS_ACROSS * SLAB_LINES;
    at[RESULT_RUN_AXIS] += slab % SLABS_ACROSS * SLAB_LENGTH;
    finish_slab(at, slice);
    subgroup_sync();
  }
}
