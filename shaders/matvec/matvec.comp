// The products of one row with several matrices, whose speed is that of reading them once. Each
// workgroup takes a tile of the columns of one segment.
void run() {
#if SHUFFLES
  thread = int(gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID);
#else
  thread = int(gl_LocalInvocationIndex);
#endif
  group = int(uint(thread) / GROUP_SIZE) & (GROUPS - 1);
  $Segments
}
