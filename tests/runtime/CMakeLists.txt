# The runtime's parts one at a time, and the stored formats bit by bit.
if(NOT GTest_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(optim_runtime_tests ${sources})
target_link_libraries(optim_runtime_tests PRIVATE optim_test_support liboptim::optim_static GTest::gtest_main)
target_compile_options(optim_runtime_tests PRIVATE -O0)
compile_in_batches(optim_runtime_tests)

add_test(NAME runtime COMMAND optim_runtime_tests --gtest_brief=1 --gtest_filter=-ThreadPool.*)
add_test(NAME runtime.threads COMMAND optim_runtime_tests --gtest_brief=1 --gtest_filter=ThreadPool.*)
set_tests_properties(runtime PROPERTIES LABELS native)
set_tests_properties(runtime.threads PROPERTIES LABELS "native;threads")
