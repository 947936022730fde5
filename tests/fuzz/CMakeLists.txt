# A project of its own, since libFuzzer needs Clang. The parsers and what they build are compiled
# again with coverage and sanitizers; the rest comes from the tests' library, ANDON_LIBRARY.
cmake_minimum_required(VERSION 3.25)
project(andon_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
find_package(nlohmann_json REQUIRED)

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
# The library finds its own dependencies when it is loaded; this toolchain's linker doesn't.
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--allow-shlib-undefined)

file(GLOB sources CONFIGURE_DEPENDS
  ${root}/ir/text/*.cpp ${root}/ir/ops/*.cpp ${root}/ir/graph/*.cpp ${root}/ir/types/*.cpp
  ${root}/ir/types/formats/*.cpp ${root}/runtime/files/gguf*.cpp ${root}/runtime/quantized.cpp
  ${root}/support/names.cpp ${root}/support/strings.cpp
  ${root}/runtime/files/npy.cpp ${root}/runtime/files/safetensors*.cpp
  ${root}/runtime/files/tensor_files.cpp ${root}/runtime/tensor.cpp ${root}/runtime/strided.cpp)
add_library(parsers OBJECT ${sources} ${root}/tests/files/properties.cpp)
target_include_directories(parsers PUBLIC ${root} ${root}/include)
target_link_libraries(parsers PUBLIC nlohmann_json::nlohmann_json ${ANDON_LIBRARY})

foreach(parser text size npy safetensors gguf)
  add_executable(fuzz_${parser} main.cpp)
  target_compile_definitions(fuzz_${parser} PRIVATE ANDON_CHECK=check_${parser})
  target_link_libraries(fuzz_${parser} PRIVATE parsers)
endforeach()
