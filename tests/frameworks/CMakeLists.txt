# Transformers' Trainer, accelerate and Lightning, on tiny models. One process, as they load slowly.
if(NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

add_test(NAME frameworks COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(frameworks PROPERTIES
  LABELS torch COST 30 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
