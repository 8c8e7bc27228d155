# A stand-in for NVIDIA's driver, and the checks of the PTX that need no GPU.
find_wheel(nvidia.cu13 cuda_toolkit)
if(CMAKE_CROSSCOMPILING OR LIBOPTIM_SANITIZE MATCHES "thread"
   OR NOT EXISTS "${cuda_toolkit}/include/cuda.h")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_stand_in SHARED ${sources})
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(cuda_stand_in PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_stand_in SYSTEM PRIVATE "${cuda_toolkit}/include")
# It does the work of a GPU, so it is fast even where the library is being examined.
target_compile_options(cuda_stand_in PRIVATE -O2 -g0 -fno-sanitize=all)
compile_in_batches(cuda_stand_in)

if(cuda IN_LIST LIBOPTIM_GPUS AND LIBOPTIM_BUILD_PYTHON)
  add_test(NAME cuda.ptx COMMAND "${Python_EXECUTABLE}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}")
  set(environment "PTX_DIR=${kernel_dir}/cuda" "PTXAS=${cuda_toolkit}/bin/ptxas"
                  "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:cuda_stand_in>"
                  "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/torch")
  set_tests_properties(cuda.ptx PROPERTIES LABELS "gpu;extended" ENVIRONMENT "${environment}")
endif()
