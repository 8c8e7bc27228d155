if(LIBOPTIM_BUILD_PYTHON)
  set(pytest "${Python_EXECUTABLE}" -m pytest -q)
  set(hard "${CMAKE_CURRENT_SOURCE_DIR}/test_hard_problems.py")
  add_test(NAME python COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}" "--ignore=${hard}")
  add_test(NAME python.hard_problems COMMAND ${pytest} "${hard}")
  set_tests_properties(python python.hard_problems PROPERTIES
    LABELS python ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
  mark_extended(python.hard_problems)
endif()

if(LIBOPTIM_BUILD_PYTHON AND TARGET cuda_stand_in AND cuda IN_LIST LIBOPTIM_GPUS)
  add_test(NAME python.cuda COMMAND ${pytest} "${CMAKE_CURRENT_SOURCE_DIR}/test_cuda.py")
  set(environment
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python" "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in>")
  set_tests_properties(python.cuda PROPERTIES LABELS python ENVIRONMENT "${environment}")
endif()
