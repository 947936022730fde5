file(GLOB_RECURSE sources CONFIGURE_DEPENDS ir/*.cpp codegen/*.cpp runtime/*.cpp)
add_library(andon SHARED ${sources} ${VOLK_DIR}/volk.c)
add_library(andon::andon ALIAS andon)

target_compile_features(andon PUBLIC cxx_std_20)
target_compile_options(andon PRIVATE -fno-semantic-interposition)
target_compile_definitions(andon PRIVATE VK_NO_PROTOTYPES)
target_include_directories(andon
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(andon SYSTEM PRIVATE
  ${VOLK_DIR} ${VMA_INCLUDE_DIR} ${LLVM_INCLUDE_DIRS} ${XXHASH_INCLUDE_DIR})
target_link_libraries(andon PRIVATE
  ${ANDON_LLVM_LIBRARIES} glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits
  SPIRV-Tools SPIRV-Tools-opt Vulkan::Headers spdlog::spdlog nlohmann_json::nlohmann_json
  dlpack::dlpack Threads::Threads ${CMAKE_DL_LIBS})

# glslang is built without the type information that this sanitizer check would link against.
set_source_files_properties(codegen/vulkan/spirv.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)

# Drivers and Python packages load LLVMs of their own, so ours is static and hidden. The build ID
# keys the kernel cache.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(andon PRIVATE
  LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id
  LINKER:-Bsymbolic-functions LINKER:--no-undefined)
set_target_properties(andon PROPERTIES LINK_DEPENDS ${exports})

# Files that the library carries; ir/embedded.hpp finds them by their path in the source tree.
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  shaders/*.glsl shaders/*.comp runtime/*.html runtime/*.css runtime/*.js)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_paths)
add_custom_command(OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=${PROJECT_BINARY_DIR}/embedded.cpp
          -P cmake/Embed.cmake
  DEPENDS ${embedded_paths} cmake/Embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
target_sources(andon PRIVATE ${PROJECT_BINARY_DIR}/embedded.cpp)
