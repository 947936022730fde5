# Compiles each folder of a target's sources as one unit, which takes a third of the time: most of a
# file's time goes to standard templates that its neighbours instantiate too. So a file's private
# names must be unique within its folder. `./dev lint` checks that each file also compiles alone.
option(ANDON_UNITY_BUILD "Compile each folder as one unit" ON)

function(andon_unity_build target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${ANDON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # GCC takes the included sources for headers, where a private type in a class would be a fault.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()
