// The workgroup is divided into groups of GROUP_SIZE threads. Each group works on one row set,
// which is SET_ROWS adjacent rows. The threads of a group lie THREAD_STRIDE apart.
#define SETS_PER_WORKGROUP (THREADS >> GROUP_SIZE_LOG2)
#define ROW_SETS (ROWS / SET_ROWS)
#if ACROSS
// Memory is contiguous across the rows, so adjacent threads take adjacent row sets.
#define THREAD_STRIDE SETS_PER_WORKGROUP
#else
#define THREAD_STRIDE 1
#endif

int thread;  // Its index in the workgroup.
int group_thread;  // Its index in its group.
Index row_set;
// A group past the last row set works on that set again, so that it still reaches every barrier,
// but it stores no results.
bool in_bounds;

// Sets `thread`, `group_thread`, `row_set` and `in_bounds` for the workgroup that takes this tile
// of row sets, and gives the position at which the thread's first row starts.
Position locate_thread(Index row_tile) {
#if SHUFFLES
  uint number = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
  uint number = gl_LocalInvocationIndex;
#endif
  thread = int(number);
#if ACROSS
  group_thread = int(number / SETS_PER_WORKGROUP) & (GROUP_SIZE - 1);
  row_set = row_tile * SETS_PER_WORKGROUP + int(number % SETS_PER_WORKGROUP);
#else
  group_thread = thread & (GROUP_SIZE - 1);
  row_set =
      row_tile * SETS_PER_WORKGROUP + ((thread >> GROUP_SIZE_LOG2) & (SETS_PER_WORKGROUP - 1));
#endif
  in_bounds = row_set < ROW_SETS;
  row_set = min(row_set, ROW_SETS - 1);
  Position at = origin();
  locate_row(at, row_set * SET_ROWS);
  return at;
}
