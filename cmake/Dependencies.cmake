# glslang sets this too. Unless it comes first, the second configure changes every compile command.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(dlpack REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/pfr/core.hpp REQUIRED)
find_package(VulkanHeaders REQUIRED)
find_package(SPIRV-Tools REQUIRED)
find_package(glslang REQUIRED)

find_package(LLVM REQUIRED CONFIG)
if(LLVM_VERSION_MAJOR LESS 21)
  message(FATAL_ERROR "Andon needs LLVM 21 or later, and found ${LLVM_PACKAGE_VERSION}")
endif()
llvm_map_components_to_libnames(ANDON_LLVM_LIBRARIES orcjit passes x86codegen aarch64codegen)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(VMA_INCLUDE_DIR vk_mem_alloc.h PATH_SUFFIXES vma REQUIRED)
# Vulkan's volk is two files, and is built into the library.
find_path(VOLK_DIR volk.c HINTS $ENV{VULKAN_SDK}/include PATH_SUFFIXES volk Volk REQUIRED)
