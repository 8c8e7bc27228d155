# The Python examples and the benchmarks, run as programs.
if(NOT LIBOPTIM_BUILD_PYTHON OR NOT LIBOPTIM_BUILD_EXAMPLES)
  return()
endif()

function(add_example_test name)
  add_test(NAME examples.${name}
    COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set(environment
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}"
    "BENCHMARK_PROGRAMS=${PROJECT_BINARY_DIR}/benchmarks")
  set_tests_properties(examples.${name} PROPERTIES ENVIRONMENT "${environment}" ${ARGN})
endfunction()

add_example_test(digits)
add_example_test(finetune LABELS download SKIP_REGULAR_EXPRESSION "${only_skips}")
add_example_test(benchmarks)
mark_extended(examples.finetune examples.benchmarks)
