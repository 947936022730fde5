include(cmake/Layers.cmake)

add_library(andon_llvm INTERFACE)
target_include_directories(andon_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(andon_llvm INTERFACE ${ANDON_LLVM_LIBRARIES})

add_library(andon_vulkan INTERFACE)
target_compile_definitions(andon_vulkan INTERFACE VK_NO_PROTOTYPES)
target_include_directories(andon_vulkan SYSTEM INTERFACE ${VOLK_DIR} ${VMA_INCLUDE_DIR})
target_link_libraries(andon_vulkan INTERFACE Vulkan::Headers ${CMAKE_DL_LIBS})

andon_layer(support FOLDERS support LIBRARIES spdlog::spdlog)
andon_layer(types FOLDERS ir/types USES support)
andon_layer(module FOLDERS ir/module USES types)
andon_layer(ir FOLDERS ir/graph ir/ops ir/text ir/kernel USES types)
andon_layer(codegen FOLDERS codegen USES ir module
  LIBRARIES andon_llvm nlohmann_json::nlohmann_json glslang::glslang glslang::SPIRV
            glslang::glslang-default-resource-limits SPIRV-Tools SPIRV-Tools-opt)
andon_layer(runtime FOLDERS runtime USES module
  LIBRARIES andon_llvm andon_vulkan nlohmann_json::nlohmann_json)
andon_layer(engine FOLDERS engine USES codegen runtime
  LIBRARIES andon_vulkan nlohmann_json::nlohmann_json dlpack::dlpack)
target_include_directories(andon_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
set_source_files_properties(runtime/vulkan/allocator.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_sources(andon_runtime PRIVATE ${VOLK_DIR}/volk.c)

set(runtime_layers andon_support andon_types andon_module andon_runtime)
set(layers ${runtime_layers} andon_ir andon_codegen andon_engine)

# glslang is built without the type information that this sanitizer check would link against.
target_compile_options(andon_codegen PRIVATE -fno-sanitize=vptr)

# Links the layers into the shared library `name`, which exports what the version script `exports`
# lists. Drivers and Python packages load LLVMs of their own, so ours is static and hidden. The build
# ID keys the kernel cache.
function(andon_shared_library name exports)
  add_library(${name} SHARED ${exports})
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_link_libraries(${name} PRIVATE ${layers})
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id
    LINKER:-Bsymbolic-functions LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
endfunction()

list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_custom_command(OUTPUT exports.map
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${objects}" -DOUTPUT=exports.map
          -P ${PROJECT_SOURCE_DIR}/cmake/Exports.cmake
  DEPENDS ${layers} ${objects} cmake/Exports.cmake
  COMMENT "Listing the public API" VERBATIM)
andon_shared_library(andon ${PROJECT_BINARY_DIR}/exports.map)
add_library(andon::andon ALIAS andon)
# A minor version may change the layout of the C++ API's structures.
set(abi_version ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(soname libandon.so.${abi_version})
set_target_properties(andon PROPERTIES SOVERSION ${abi_version})

# Files that the library carries; support/embedded.hpp finds them by their path in the source tree.
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  shaders/*.glsl shaders/*.comp engine/*.html engine/*.css engine/*.js)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_paths)
add_custom_command(OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${embedded}" -DOUTPUT=${PROJECT_BINARY_DIR}/embedded.cpp
          -P cmake/Embed.cmake
  DEPENDS ${embedded_paths} cmake/Embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
target_sources(andon_support PRIVATE ${PROJECT_BINARY_DIR}/embedded.cpp)
