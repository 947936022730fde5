// Two copies, so that a step can write while slower threads still read the step before.
shared Sum sums[2][THREADS];

// Gives the sum of the earlier members' values, and of all. It never subtracts, as Inf would spoil.
Sum team_prefix(Sum value, out Sum total) {
#if ALONE
  total = value;
  return Sum(0);
#else
  int side = 0;
  barrier();
  for (int reach = 1; reach < TEAM; reach *= 2) {
    sums[side][thread] = value;
    barrier();
    if (member >= reach) value += sums[side][thread - reach * MEMBER_STRIDE];
    side = 1 - side;
  }
  sums[side][thread] = value;
  barrier();
  total = sums[side][thread + (TEAM - 1 - member) * MEMBER_STRIDE];
  return member == 0 ? Sum(0) : sums[side][thread - MEMBER_STRIDE];
#endif
}

// Where one part of a split row leaves its total.
Cell cell(Index part) { return Cell(workspace + uint64_t((int64_t(slot) * splits + part) * CELL_BYTES)); }

// Turns a thread's terms into their running sums.
void sum_run(Position at, out Sum values[RUN]) {
  terms(at, values);
  [[unroll]] for (int e = 1; e < RUN; ++e) values[e] += values[e - 1];
}

void run() {
  Index groups = ceil_div(SLOTS, Index(WORKGROUP_SLOTS));
  Index part = quotient(workgroup, groups);
  Position at = join_team(workgroup - part * groups);
  Index blocks = ceil_div(LENGTH, Index(TEAM * RUN));
  Index first = part * ceil_div(blocks, splits);
  Index end = min(first + ceil_div(blocks, splits), blocks);
  Sum values[RUN];

  Sum before = Sum(0);
  if (splits > 1) {
    Sum own = Sum(0);
    if (pass == 0) {
      for (Index block = first; block < end; ++block) {
        at[RANK - 1] = (block * TEAM + member) * RUN;
        sum_run(at, values);
        own += values[RUN - 1];
      }
    } else {
      for (Index other = member; other < part; other += TEAM) own += cell(other).value;
    }
    team_prefix(own, before);
    if (pass == 0) {
      if (live && member == 0) cell(part).value = before;
      return;
    }
  }

  // Kept apart from `before`, which may be so large that it would swallow each block's total.
  Sum carried = Sum(0);
  for (Index block = first; block < end; ++block) {
    at[RANK - 1] = (block * TEAM + member) * RUN;
    sum_run(at, values);
    Sum total;
    Sum prefix = team_prefix(values[RUN - 1], total) + carried;
    [[unroll]] for (int e = 0; e < RUN; ++e) values[e] = before + (prefix + values[e]);
    if (live) store(at, values);
    carried += total;
  }
}
