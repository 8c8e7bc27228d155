# Transformers' Trainer, accelerate and Lightning, on tiny models. One process, as they load slowly.
if(NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

add_test(NAME frameworks COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(frameworks PROPERTIES
  LABELS torch COST 30 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")

# With the packages of requirements/ecosystem.txt. Offline, trl sends no telemetry.
add_test(NAME frameworks.ecosystem
  COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/ecosystem")
set(path "${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/build/ecosystem/site-packages")
set_tests_properties(frameworks.ecosystem PROPERTIES
  LABELS "torch;extended" ENVIRONMENT "PYTHONPATH=${path};HF_HUB_OFFLINE=1")
