# Has an install copy in the libraries that it needs of a conda toolchain, so that it stands alone.
# Libraries that the system's packages gave are left to the system.
#
#   andon_bundle(BINARIES file... LIBRARIES folder NOTICES folder [ARGUMENTS argument...])
#
# The paths are relative to the install's prefix, or absolute.
function(andon_bundle)
  cmake_parse_arguments(PARSE_ARGV 0 bundle "" "LIBRARIES;NOTICES" "BINARIES;ARGUMENTS")
  cmake_path(SET toolchain NORMALIZE ${LLVM_INSTALL_PREFIX})
  if(NOT EXISTS ${toolchain}/conda-meta)
    return()
  endif()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  set(command ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tools/package/bundle.py ${bundle_BINARIES}
    --libraries ${bundle_LIBRARIES} --notices ${bundle_NOTICES} --toolchain ${toolchain}
    --compiler ${CMAKE_CXX_COMPILER} --volk ${VOLK_DIR} ${bundle_ARGUMENTS})
  install(CODE "set(bundle_command [[${command}]])")
  install(CODE [[
    message(STATUS "Bundling the toolchain's libraries")
    execute_process(COMMAND ${bundle_command} --prefix ${CMAKE_INSTALL_PREFIX}
      OUTPUT_VARIABLE added OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE "\n" ";" added "${added}")
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${added})
  ]])
endfunction()
