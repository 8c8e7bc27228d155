if(LIBOPTIM_BUILD_PYTHON)
  add_test(NAME torch COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(
    torch PROPERTIES LABELS torch COST 40 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()
