# The Python package. It is importable from <build>/python once the target andon_python is built.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding CONFIGURE_DEPENDS binding/*.cpp)
nanobind_add_module(andon_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN andon ${binding})
andon_unity_build(andon_python)
target_link_libraries(andon_python PRIVATE andon::andon dlpack::dlpack)
set(package ${CMAKE_CURRENT_BINARY_DIR}/andon)
set_target_properties(andon_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# Links, so that an edit to the Python source needs no build.
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/andon
  andon/*.py andon/*.pyi andon/py.typed andon/*/__init__.py)
list(TRANSFORM modules REPLACE "/.*" "")
foreach(module IN LISTS modules)
  if(NOT IS_SYMLINK ${package}/${module})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/andon/${module} ${package}/${module} SYMBOLIC)
  endif()
endforeach()

# PyTorch finds the backend by its entry point, so the build tree has the metadata of an install.
# Under the package's own name, pip would take it for one and install nothing.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/andon_build_tree.dist-info)
file(WRITE ${metadata}/METADATA
  "Metadata-Version: 2.1\nName: andon-build-tree\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nandon = andon.torch:backend\n")
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

if(SKBUILD)
  include(Wheel.cmake)
endif()
