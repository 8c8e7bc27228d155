if(LIBOPTIM_BUILD_PYTHON)
  add_test(NAME pip COMMAND "${Python_EXECUTABLE}" -m pytest -q
                            "${CMAKE_CURRENT_SOURCE_DIR}/test_pip.py")
  set_tests_properties(pip PROPERTIES LABELS packaging TIMEOUT 1200 RUN_SERIAL ON)
endif()
