find_package(GTest REQUIRED)

# The library exports only its public API, so the tests link a copy that also has its internals.
andon_shared_library(andon_internal ${CMAKE_CURRENT_SOURCE_DIR}/internals.map)

# What the tests share, main() included.
file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(andon_test_support STATIC ${support})
andon_unity_build(andon_test_support)
target_include_directories(andon_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(andon_test_support SYSTEM PUBLIC ${BOOST_INCLUDE_DIR} ${LLVM_INCLUDE_DIRS})
target_link_libraries(andon_test_support PUBLIC andon_internal GTest::gtest Threads::Threads)

# This links only if the runtime needs nothing of the graph, the compiler or the engine.
add_executable(runtime_alone runtime_alone.cpp)
target_include_directories(runtime_alone PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(runtime_alone PRIVATE ${runtime_layers})

# What ./dev gpus runs on each driver.
add_executable(compile_samples gpus/compile_samples.cpp)
target_include_directories(compile_samples PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(compile_samples PRIVATE andon_internal andon_vulkan)

# Each folder with *_test.cpp files is one program: tests/planner/ is bin/test_planner.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM tests REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  andon_unity_build(test_${folder})
  # Test bodies take far longer to optimise than to run.
  target_compile_options(test_${folder} PRIVATE -O0)
  target_link_libraries(test_${folder} PRIVATE andon_test_support)
  if(folder MATCHES "^(cases|random)$")
    # These wait longest on the driver's compiler, so they start first, in two processes each.
    foreach(shard 0 1)
      add_test(NAME ${folder}_${shard} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
      set_tests_properties(${folder}_${shard} PROPERTIES
        LABELS gtest COST 1000 ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=${shard}")
    endforeach()
  else()
    add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${folder} PROPERTIES LABELS gtest)
  endif()
endforeach()

# These tests play an application that has its own Vulkan device.
find_package(Vulkan REQUIRED)
target_link_libraries(test_embedding PRIVATE Vulkan::Vulkan)
