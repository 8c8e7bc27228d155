# The suites of a cross build. They run in the toolchain's emulator, on the core in $QEMU_CPU.
set(GOOGLETEST_DIR /usr/src/googletest/googletest CACHE PATH "GoogleTest's source")
add_library(gtest STATIC "${GOOGLETEST_DIR}/src/gtest-all.cc")
add_library(GTest::gtest ALIAS gtest)
target_include_directories(gtest SYSTEM PUBLIC "${GOOGLETEST_DIR}/include" PRIVATE "${GOOGLETEST_DIR}")
target_compile_options(gtest PRIVATE -O0)
set(GTest_FOUND ON)

add_subdirectory(support)
add_subdirectory(conformance)
add_subdirectory(targets/programs)
if(NOT LIBOPTIM_BUILD_EXAMPLES)
  add_subdirectory("${PROJECT_SOURCE_DIR}/examples/c" "${PROJECT_BINARY_DIR}/examples/c")
endif()
