if(NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

set(pytest "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
set(package "PYTHONPATH=${PROJECT_BINARY_DIR}/python")

add_test(NAME torch COMMAND ${pytest})
set_tests_properties(torch PROPERTIES LABELS torch COST 40 ENVIRONMENT "${package}")

# The same suite with its tensors on a GPU, test_cuda.py and test_graphs.py.
add_test(NAME torch.cuda COMMAND sh -c "nvidia-smi -L || exit 77 && exec \"$@\"" sh ${pytest})
set_tests_properties(torch.cuda PROPERTIES
  LABELS "torch;hardware" ENVIRONMENT "${package};LIBOPTIM_TEST_DEVICE=cuda" SKIP_RETURN_CODE 77)

if(TARGET cuda_stand_in AND cuda IN_LIST LIBOPTIM_GPUS)
  add_test(NAME torch.stand_in COMMAND ${pytest}/test_stand_in.py)
  set_tests_properties(torch.stand_in PROPERTIES
    LABELS "torch;extended" ENVIRONMENT "${package};LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in>")
endif()
