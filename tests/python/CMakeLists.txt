if(LIBOPTIM_BUILD_PYTHON)
  add_test(NAME python COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(
    python PROPERTIES LABELS python ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()
