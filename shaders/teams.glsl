// A team of TEAM threads serves one slot, which is SLOT_ROWS neighbouring rows.
#define WORKGROUP_SLOTS (THREADS >> TEAM_BITS)
#define SLOTS (ROWS / SLOT_ROWS)
#if ACROSS
// Neighbouring threads belong to neighbouring slots, since that is how memory lies.
#define MEMBER_STRIDE WORKGROUP_SLOTS
#else
#define MEMBER_STRIDE 1
#endif

int thread;
int member;  // Of its team.
Index slot;
bool live;  // A team past the last slot repeats that slot, so that it can meet the barriers.

// Gives the start of the slot's first row.
Position join_team(Index group) {
#if SHUFFLES
  uint number = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
  uint number = gl_LocalInvocationIndex;
#endif
  thread = int(number);
#if ACROSS
  member = int(number / WORKGROUP_SLOTS) & (TEAM - 1);
  slot = group * WORKGROUP_SLOTS + int(number % WORKGROUP_SLOTS);
#else
  member = thread & (TEAM - 1);
  slot = group * WORKGROUP_SLOTS + ((thread >> TEAM_BITS) & (WORKGROUP_SLOTS - 1));
#endif
  live = slot < SLOTS;
  slot = min(slot, SLOTS - 1);
  Position at = origin();
  locate_row(at, slot * SLOT_ROWS);
  return at;
}
