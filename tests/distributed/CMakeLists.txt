# torch.distributed, with gloo ranks on the loopback interface, against single-process runs.
if(NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

add_test(NAME distributed COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(distributed PROPERTIES
  LABELS torch COST 60 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
