# What tools/bench/cpu.py can't measure from Python. It builds this when it runs.
find_library(DNNL_LIBRARY dnnl)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h)
if(DNNL_LIBRARY AND DNNL_INCLUDE_DIR)
  add_library(andon_cpu_bench MODULE EXCLUDE_FROM_ALL cpu_native.cpp)
  target_compile_options(andon_cpu_bench PRIVATE -O2 -march=native -ffp-contract=fast)
  target_include_directories(andon_cpu_bench SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(andon_cpu_bench PRIVATE andon::andon ${DNNL_LIBRARY})
endif()

# The time of a submission on an application's device, for tools/bench/submit.py.
find_package(Vulkan QUIET)
if(Vulkan_FOUND)
  add_executable(andon_submit_bench submit_native.cpp)
  target_include_directories(andon_submit_bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(andon_submit_bench PRIVATE andon::andon Vulkan::Vulkan)
endif()
