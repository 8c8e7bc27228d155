if(LIBOPTIM_BUILD_PYTHON)
  add_test(NAME python COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(
    python PROPERTIES LABELS python ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()

if(LIBOPTIM_BUILD_PYTHON AND TARGET cuda_stand_in AND cuda IN_LIST LIBOPTIM_GPUS)
  add_test(NAME python.cuda
    COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/test_cuda.py")
  set(environment
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python" "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in>")
  set_tests_properties(python.cuda PROPERTIES LABELS python ENVIRONMENT "${environment}")
endif()
