# The library, its headers and the command, as a package for find_package(andon).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(andon_command PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(andon andon_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS andon andon_command EXPORT andon)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/andon DESTINATION include)

# No dependency shows in the public headers, so the exported targets are all of the package.
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/andon)
install(EXPORT andon NAMESPACE andon:: FILE andonConfig.cmake DESTINATION ${package})
write_basic_package_version_file(andonConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/andonConfigVersion.cmake DESTINATION ${package})
