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
