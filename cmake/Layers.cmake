# The library is built in layers, and each may include only itself and those that it names.
#
#   andon_layer(NAME FOLDERS folder... [USES layer...] [LIBRARIES target...])
#
# makes the object library andon_NAME. Its build first runs CheckIncludes.cmake on its files.
function(andon_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "FOLDERS;USES;LIBRARIES")
  list(TRANSFORM layer_FOLDERS APPEND "/*.?pp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${patterns})

  set(allowed ${layer_FOLDERS})
  foreach(used IN LISTS layer_USES)
    get_target_property(folders andon_${used} ANDON_FOLDERS)
    list(APPEND allowed ${folders})
  endforeach()
  set(check ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  set(stamp ${PROJECT_BINARY_DIR}/${name}_includes.stamp)
  add_custom_command(OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DLAYER=${name} "-DFOLDERS=${layer_FOLDERS}" "-DALLOWED=${allowed}" -P ${check}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
    DEPENDS ${files} ${check}
    COMMENT "Checking the includes of the ${name} layer"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)

  add_library(andon_${name} OBJECT ${files} ${stamp})
  andon_unity_build(andon_${name})
  set_target_properties(andon_${name} PROPERTIES
    ANDON_FOLDERS "${allowed}" POSITION_INDEPENDENT_CODE ON)
  target_compile_options(andon_${name} PRIVATE -fno-semantic-interposition)
  target_include_directories(andon_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR})
  target_include_directories(andon_${name} SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})
  target_link_libraries(andon_${name} PRIVATE Threads::Threads ${layer_LIBRARIES})
endfunction()
