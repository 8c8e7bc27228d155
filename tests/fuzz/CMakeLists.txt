# libFuzzer needs Clang, so the fuzzer is a project of its own, built when its test runs.
if(LIBOPTIM_SANITIZE)
  return()
endif()

find_program(FUZZ_COMPILER NAMES clang++-19 clang++)
list(GET LIBOPTIM_KERNEL_SETS -1 baseline_set)
set(folder "${CMAKE_CURRENT_BINARY_DIR}/project")

add_test(NAME fuzz.configure
  COMMAND ${CMAKE_COMMAND} -S "${CMAKE_CURRENT_SOURCE_DIR}/project" -B "${folder}"
          -G "${CMAKE_GENERATOR}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}"
          "-DCMAKE_CXX_COMPILER=${FUZZ_COMPILER}" "-DPython_EXECUTABLE=${Python_EXECUTABLE}"
          "-DLIBOPTIM_KERNEL_DIR=${kernel_dir}" -DLIBOPTIM_KERNEL_SETS=${baseline_set}
          -DLIBOPTIM_GPUS=)
add_test(NAME fuzz.build COMMAND ${CMAKE_COMMAND} --build "${folder}" --parallel 2)
add_test(NAME fuzz.checkpoint
  COMMAND "${folder}/checkpoint_fuzzer" -seed=1 -runs=12000 -max_len=16384 -timeout=10
          -print_funcs=0
          "-seed_inputs=${PROJECT_SOURCE_DIR}/tests/checkpoint/version1.safetensors")

set_tests_properties(fuzz.configure PROPERTIES FIXTURES_SETUP fuzz_folder)
set_tests_properties(fuzz.build PROPERTIES FIXTURES_REQUIRED fuzz_folder FIXTURES_SETUP fuzzer)
set_tests_properties(fuzz.checkpoint
  PROPERTIES FIXTURES_REQUIRED fuzzer ENVIRONMENT_MODIFICATION LIBOPTIM_KERNELS=unset:)
set_tests_properties(fuzz.configure fuzz.build fuzz.checkpoint
  PROPERTIES LABELS "fuzz;extended" DISABLED $<NOT:$<BOOL:${FUZZ_COMPILER}>>)

# Never built: it puts the file in compile_commands.json, for clang-tidy and editors.
add_library(checkpoint_fuzzer_by_file OBJECT EXCLUDE_FROM_ALL checkpoint_fuzzer.cpp)
target_link_libraries(checkpoint_fuzzer_by_file PRIVATE optim_objects)
