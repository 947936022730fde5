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
// pass through shared memory, a slab of SLAB fragments at a time. The hook's code appears once.
void finish_sums(Position corner, Index slice) {
  const int RUNS = SLAB_LENGTH / RESULT_RUN, STEPS = (SLAB_LINES * RUNS - 1) / SUBGROUP_SIZE + 1;
  const int PITCH = SLAB_LENGTH / 4 + 1;
  int start = int(gl_SubgroupID) * SLAB_LINES * PITCH;
  barrier();
  [[dont_unroll]] for (int slab = 0; slab < ROWS * COLUMNS / SLAB; ++slab) {
    UNROLL for (int s = 0; s < ROWS * COLUMNS / SLAB; ++s) {
      if (s != slab) continue;
      UNROLL for (int f = s * SLAB; f < (s + 1) * SLAB; ++f) {
#if RESULT_ROW_MAJOR
        coopMatStore(sum[f / COLUMNS][f % COLUMNS], tile, start + f % SLAB * FRAGMENT_N / 4, PITCH,
                     gl_CooperativeMatrixLayoutRowMajor);
#else
        coopMatStore(sum[f % ROWS][f / ROWS], tile, start + f % SLAB * FRAGMENT_M / 4, PITCH,
                     gl_CooperativeMatrixLayoutColumnMajor);
#endif
      }
    }
    subgroup_sync();
    SLAB_UNROLL for (int i = 0; i < STEPS; ++i) {
      uint number = gl_SubgroupInvocationID + i * SUBGROUP_SIZE;
      if (SLAB_LINES * RUNS % SUBGROUP_SIZE != 0 && number >= SLAB_LINES * RUNS) break;
      int line = int(number / RUNS), first = int(number % RUNS) * RESULT_RUN;
      float run[RESULT_RUN];
      [[unroll]] for (int e = 0; e < RESULT_RUN; e += 4) {
        vec4 four = uintBitsToFloat(tile[start + line * PITCH + ((first + e) >> 2)]);
        [[unroll]] for (int c = 0; c < min(RESULT_RUN, 4); ++c) {
          run[e + c] = four[RESULT_RUN < 4 ? (first & 3) + c : c];
        }
      }
      Position at = corner;
      at[RESULT_LINE_AXIS] += slab / SLABS_ACROSS * SLAB_LINES + line;
      at[RESULT_RUN_AXIS] += slab % SLABS_ACROSS * SLAB_LENGTH + first;
      finish(at, slice, run);
    }
    subgroup_sync();
  }
}
