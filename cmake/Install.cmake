# The library, its headers and the command, as a package for find_package(andon) and pkg-config.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(andon_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(andon andon_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS andon andon_command EXPORT andon)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/andon DESTINATION include)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
  DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})

# The C API's tensors are DLPack's. Its header has a folder of its own, so that it replaces no other
# package's copy.
set(third_party include/andon/third_party)
get_target_property(dlpack_folders dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
find_file(DLPACK_HEADER dlpack/dlpack.h HINTS ${dlpack_folders} REQUIRED)
install(FILES ${DLPACK_HEADER} DESTINATION ${third_party}/dlpack)
target_include_directories(andon INTERFACE $<INSTALL_INTERFACE:${third_party}>)

# The exported targets are all of the package, since a program links none of its dependencies.
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/andon)
install(EXPORT andon NAMESPACE andon:: FILE andonConfig.cmake DESTINATION ${package})
write_basic_package_version_file(andonConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/andonConfigVersion.cmake DESTINATION ${package})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
configure_file(cmake/andon.pc.in andon.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/andon.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

andon_bundle(BINARIES ${CMAKE_INSTALL_LIBDIR}/${soname} ${CMAKE_INSTALL_BINDIR}/andon
  LIBRARIES ${CMAKE_INSTALL_LIBDIR}/andon NOTICES ${CMAKE_INSTALL_DOCDIR}/notices)
