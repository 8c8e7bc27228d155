# Each folder here that has a CMakeLists.txt is a suite. Labels:
#   extended  left to `./dev test --all`: it is slow, or needs more than each language's compiler
#   native    C and C++ tests, which are run again under AddressSanitizer and UBSan
#   threads   those of them that are also run under ThreadSanitizer
#   hardware  may be skipped, on a machine that lacks what it tests
#   qemu      runs in an emulator
# A test that takes over half a minute has a COST, roughly its seconds, so that it starts early.

function(mark_extended)
  set_property(TEST ${ARGN} APPEND PROPERTY LABELS extended)
endfunction()

if(CMAKE_CROSSCOMPILING)
  include(Emulated.cmake)
  return()
endif()

find_package(GTest)  # Without it, the suites that need it leave themselves out.
find_package(Threads REQUIRED)

# pytest's last line, if it skipped tests and none failed. A match hides the exit status.
set(only_skips "\n([0-9]+ passed, )?[0-9]+ skipped(, [0-9]+ deselected)? in ")

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
