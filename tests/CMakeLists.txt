# Each folder here that has a CMakeLists.txt is a suite. Labels:
#   native    C and C++ tests, which are run again under AddressSanitizer and UBSan
#   threads   those of them that are also run under ThreadSanitizer
#   hardware  may be skipped, on a machine that lacks what it tests
#   qemu      runs in an emulator
find_package(GTest)  # Without it, the suites that need it leave themselves out.
find_package(Threads REQUIRED)

# Compiles a target's sources ten at a time, since GoogleTest's templates cost more than the tests.
# The twin is never built: it puts each file in compile_commands.json, for clang-tidy and editors.
function(compile_in_batches target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
  get_target_property(sources ${target} SOURCES)
  add_library(${target}_by_file OBJECT EXCLUDE_FROM_ALL ${sources})
  foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS)
    set_property(TARGET ${target}_by_file
      PROPERTY ${property} $<TARGET_PROPERTY:${target},${property}>)
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
