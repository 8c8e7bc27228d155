# Other processors, in emulators or in their assembly, and the minimal configuration.

# Never built: it puts files that only cross builds compile in compile_commands.json.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/runtime/platform/cpu/*.cpp")
add_library(optim_foreign_by_file OBJECT EXCLUDE_FROM_ALL ${sources} programs/hexagon_start.c)
target_include_directories(optim_foreign_by_file PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(optim_foreign_by_file PRIVATE __HVX_ARCH__=68 HWCAP_ASIMDHP=0)

if(NOT TARGET optimc OR NOT LIBOPTIM_KERNEL_SETS STREQUAL "${sets_linux-x86_64}")
  return()
endif()
add_subdirectory(programs)

find_program(ARM64_COMPILER aarch64-linux-gnu-g++)
find_program(QEMU_AARCH64 qemu-aarch64)
find_program(BOCHS bochs)
find_program(QEMU_X86_64 qemu-x86_64)
find_program(GCC_11 g++-11)
find_program(CLANG_19 clang++-19)
find_program(LLD_19 ld.lld-19)
find_program(LLVM_OBJDUMP_19 llvm-objdump-19)

# A test that is skipped unless the programs in NEEDS were found.
function(add_target_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "COST;SETS_UP" "COMMAND;NEEDS;AFTER;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES
    LABELS "targets;extended" COST "${test_COST}" FIXTURES_SETUP "${test_SETS_UP}"
    FIXTURES_REQUIRED "${test_AFTER}" ENVIRONMENT "${test_ENVIRONMENT}"
    ENVIRONMENT_MODIFICATION LIBOPTIM_KERNELS=unset:)
  foreach(program IN LISTS test_NEEDS)
    if(NOT ${program})
      set_tests_properties(${name} PROPERTIES DISABLED ON)
    endif()
  endforeach()
endfunction()

function(add_target_pytest name)
  add_target_test(targets.${name} ${ARGN}
    COMMAND ${Python_EXECUTABLE} -m pytest -qs "${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py"
    ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR}" "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()

add_target_test(targets.kernels SETS_UP foreign_kernels COST 100
  COMMAND ${CMAKE_COMMAND} --build "${PROJECT_BINARY_DIR}"
          --target optim_kernels_linux-arm64 optim_kernels_hexagon)

set(arm64 "${CMAKE_CURRENT_BINARY_DIR}/arm64")
set(arm64_tools ARM64_COMPILER QEMU_AARCH64 GTest_FOUND)
add_target_test(arm64.configure SETS_UP arm64_folder AFTER foreign_kernels NEEDS ${arm64_tools}
  COMMAND ${CMAKE_COMMAND} --preset arm64 -B "${arm64}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}"
          "-DPython_EXECUTABLE=${Python_EXECUTABLE}" "-DLIBOPTIM_KERNEL_DIR=${kernel_dir}"
          -DLIBOPTIM_GPUS= -DLIBOPTIM_BUILD_TESTS=ON -DCMAKE_CXX_FLAGS_RELEASE=-O1)
add_target_test(arm64.build SETS_UP arm64 AFTER arm64_folder NEEDS ${arm64_tools} COST 70
  COMMAND ${CMAKE_COMMAND} --build "${arm64}" --parallel 2)

# The cores differ only in their kernels, which targets.arm64 compares one by one. QEMU cannot start
# a thread in the child of a threaded process.
set(tests_on_cortex-a53 -Fork.*:${long_runs})
set(tests_on_neoverse-n1 ${quick_tests})
foreach(core IN ITEMS cortex-a53 neoverse-n1)
  add_target_test(conformance.${core} AFTER arm64 NEEDS ${arm64_tools} COST 200
    COMMAND "${arm64}/tests/conformance/emulated_conformance" --gtest_brief=1
            --gtest_filter=${tests_on_${core}}
    ENVIRONMENT QEMU_CPU=${core})
endforeach()

add_target_pytest(arm64 AFTER arm64 NEEDS ${arm64_tools})
add_target_pytest(assembly AFTER foreign_kernels NEEDS LLVM_OBJDUMP_19)
add_target_pytest(gcc11 NEEDS GCC_11 COST 60)
add_target_pytest(hexagon AFTER foreign_kernels NEEDS ${arm64_tools} CLANG_19 LLD_19 COST 30)
add_target_pytest(hvx_formulas NEEDS LIBOPTIM_BUILD_PYTHON)
add_target_pytest(ready_made)
add_target_pytest(x86 NEEDS BOCHS QEMU_X86_64)
