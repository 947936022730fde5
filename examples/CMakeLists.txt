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

# The C API passes tensors as DLPack.
find_package(dlpack QUIET)
if(dlpack_FOUND)
  add_executable(andon_softmax_c softmax.c)
  target_compile_features(andon_softmax_c PRIVATE c_std_11)
  target_link_libraries(andon_softmax_c PRIVATE andon::andon dlpack::dlpack m)
endif()
