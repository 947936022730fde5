# This folder is also a project of its own, which uses an installed Andon:
#   cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX && cmake --build out
cmake_minimum_required(VERSION 3.25)
project(andon_examples LANGUAGES C CXX)

if(NOT TARGET andon::andon)
  find_package(andon 0.1 REQUIRED)
endif()

foreach(example demo generate softmax)
  add_executable(andon_${example} ${example}.cpp)
  target_link_libraries(andon_${example} PRIVATE andon::andon)
endforeach()

add_executable(andon_softmax_c softmax.c)
target_compile_features(andon_softmax_c PRIVATE c_std_11)
# The C API passes tensors as DLPack. An installed Andon brings that header along.
target_link_libraries(andon_softmax_c PRIVATE andon::andon $<TARGET_NAME_IF_EXISTS:dlpack::dlpack> m)

# This one has a Vulkan device and shaders of its own.
find_package(Vulkan QUIET)
if(Vulkan_FOUND AND Vulkan_GLSLANG_VALIDATOR_EXECUTABLE)
  add_executable(andon_pipeline vulkan/pipeline.cpp)
  foreach(shader fill reduce)
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/vulkan/${shader}.comp)
    # Compiled now and not by the build, so that tools which only read the source find the header.
    execute_process(COMMAND ${Vulkan_GLSLANG_VALIDATOR_EXECUTABLE} --quiet --target-env vulkan1.2
      --variable-name ${shader}_spirv -o ${CMAKE_CURRENT_BINARY_DIR}/${shader}.spv.h ${source}
      COMMAND_ERROR_IS_FATAL ANY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  endforeach()
  target_include_directories(andon_pipeline PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(andon_pipeline PRIVATE andon::andon Vulkan::Vulkan)
else()
  message(STATUS "andon_pipeline is left out: it needs Vulkan's headers and loader, and glslang")
endif()
