# What goes into the wheel beside the Python source.
set_target_properties(andon_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(andon_command PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS andon_python DESTINATION andon)
install(TARGETS andon LIBRARY DESTINATION andon/lib NAMELINK_SKIP)
install(TARGETS andon_command DESTINATION andon/bin)

# pip builds a git URL in a new folder each time, so ccache must see paths relative to it.
find_program(CCACHE ccache)
if(CCACHE)
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set_target_properties(${layers} andon_command andon_python
    PROPERTIES CXX_COMPILER_LAUNCHER "${launcher}")
endif()

andon_bundle(BINARIES andon/$<TARGET_FILE_NAME:andon_python> andon/lib/${soname} andon/bin/andon
  LIBRARIES andon/lib NOTICES andon/notices ARGUMENTS --python-package nanobind)
