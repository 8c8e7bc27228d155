if(NOT TARGET optimc)
  return()
endif()

set(pytest ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
set(emulated test_the_default_target_asks_for_no_feature)
add_test(NAME optimc COMMAND ${pytest} -k "not ${emulated}")
add_test(NAME optimc.qemu COMMAND ${pytest} -k ${emulated})
set_tests_properties(optimc optimc.qemu PROPERTIES
  LABELS compiler ENVIRONMENT OPTIMC=$<TARGET_FILE:optimc> SKIP_REGULAR_EXPRESSION "${only_skips}")
mark_extended(optimc.qemu)

if(GTest_FOUND)
  add_executable(optim_elementary_test elementary_test.cpp
                 "${PROJECT_SOURCE_DIR}/generators/schedules/gpu/elementary.cpp")
  target_include_directories(optim_elementary_test PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(optim_elementary_test PRIVATE Halide::Halide GTest::gtest_main)
  target_compile_options(optim_elementary_test PRIVATE -O0 -g0)
  compile_in_batches(optim_elementary_test)
  add_test(NAME optimc.elementary COMMAND optim_elementary_test)
  set_tests_properties(optimc.elementary PROPERTIES LABELS compiler)
endif()
