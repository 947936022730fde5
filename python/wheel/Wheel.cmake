# What goes into the wheel beside the Python source.
set_target_properties(andon_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(andon_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS andon_python DESTINATION andon)
install(TARGETS andon DESTINATION andon/lib)
install(TARGETS andon_command DESTINATION andon/bin)

# pip builds a git URL in a new folder each time, so ccache must see paths relative to it.
find_program(CCACHE ccache)
if(CCACHE)
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set_target_properties(${layers} andon_command andon_python
    PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}")
endif()

# Libraries that the system's packages gave are left to the system.
cmake_path(SET toolchain NORMALIZE ${LLVM_INSTALL_PREFIX})
if(EXISTS ${toolchain}/conda-meta)
  install(CODE "
    execute_process(COMMAND \"${Python_EXECUTABLE}\" \"${CMAKE_CURRENT_LIST_DIR}/bundle.py\"
      \"\${CMAKE_INSTALL_PREFIX}/andon\" --toolchain \"${toolchain}\" --volk \"${VOLK_DIR}\"
      COMMAND_ERROR_IS_FATAL ANY)")
endif()
