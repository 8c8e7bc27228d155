# What only a GPU can get wrong, and the runs of the other native suites on PoCL and the stand-in.
if(NOT GTest_FOUND OR NOT LIBOPTIM_GPUS OR CMAKE_CROSSCOMPILING OR LIBOPTIM_SANITIZE MATCHES "thread")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(optim_gpu_tests ${sources})
target_link_libraries(optim_gpu_tests PRIVATE optim_test_support liboptim::optim GTest::gtest_main)
target_compile_options(optim_gpu_tests PRIVATE -O0)
compile_in_batches(optim_gpu_tests)

# Empty files hide any driver that this machine has.
set(no_drivers "${CMAKE_CURRENT_BINARY_DIR}/no_drivers")
file(WRITE "${no_drivers}/libcuda.so.1" "")
file(WRITE "${no_drivers}/libOpenCL.so.1" "")
if(cuda IN_LIST LIBOPTIM_GPUS AND opencl IN_LIST LIBOPTIM_GPUS)
  add_test(NAME gpu.no_driver COMMAND optim_gpu_tests --gtest_filter=NoDriver.*)
  set_tests_properties(gpu.no_driver PROPERTIES
    LABELS "gpu;native" ENVIRONMENT "LD_LIBRARY_PATH=${no_drivers}" SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

# For each runner: whether it is installed, and the environment that chooses it.
find_file(POCL_ICD pocl.icd PATHS /etc/OpenCL/vendors NO_DEFAULT_PATH)
set(has_pocl ${POCL_ICD})
set(with_pocl LIBOPTIM_TEST_DEVICE=opencl "OCL_ICD_VENDORS=${POCL_ICD}" POCL_MAX_PTHREAD_COUNT=1
              "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl")

find_file(OCLGRIND_ICD liboclgrind-rt-icd.so PATHS /usr/lib /usr/local/lib PATH_SUFFIXES oclgrind)
set(has_oclgrind ${OCLGRIND_ICD})
set(with_oclgrind LIBOPTIM_TEST_DEVICE=opencl "OCL_ICD_VENDORS=${OCLGRIND_ICD}"
                  OCLGRIND_DATA_RACES=1 OCLGRIND_CHECK_API=1 OCLGRIND_NUM_THREADS=1)

set(has_cuda $<TARGET_EXISTS:cuda_stand_in>)
set(with_cuda LIBOPTIM_TEST_DEVICE=cuda "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/cuda_stand_in")

# Adds the test SUITE.RUNNER, for those tests of `program` that pass GoogleTest's `filter`. The
# remaining arguments are its properties.
function(run_on runner suite program filter)
  add_test(NAME ${suite}.${runner} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${suite}.${runner} PROPERTIES
    ENVIRONMENT "${with_${runner}}" DISABLED $<NOT:$<BOOL:${has_${runner}}>> ${ARGN})
  set_property(TEST ${suite}.${runner} APPEND PROPERTY LABELS gpu)
endfunction()

if(opencl IN_LIST LIBOPTIM_GPUS AND NOT LIBOPTIM_SANITIZE)
  # These take turns, so that PoCL compiles each kernel once.
  set(in_turn RESOURCE_LOCK pocl COST 150 LABELS extended)
  run_on(pocl gpu optim_gpu_tests "-Cuda.*:StandIn*:NoDriver.*" ${in_turn})
  run_on(pocl conformance optim_conformance "*" ${in_turn})
  run_on(pocl checkpoint optim_checkpoint_tests "-Memory.*" ${in_turn})
  run_on(pocl offload optim_offload_tests "-RealMemory.*" ${in_turn})
  # Oclgrind only prints what it finds.
  run_on(oclgrind gpu optim_gpu_tests "Gpu.GivesTheSameBitsUnderALimit*:Gpu.*InOneCaseOf*"
         FAIL_REGULAR_EXPRESSION "Kernel:|Oclgrind - " LABELS extended)
endif()

if(cuda IN_LIST LIBOPTIM_GPUS)
  if(LIBOPTIM_SANITIZE)
    set(kernels_alone ":SameBits.AtEveryWidth/*") # It would spend minutes watching the interpreter.
  endif()
  run_on(cuda gpu optim_gpu_tests "-OpenCl.*:NoDriver.*${kernels_alone}" LABELS native COST 50)
  run_on(cuda conformance optim_conformance "-${long_runs}" LABELS extended COST 120)
  run_on(cuda offload optim_offload_tests "-RealMemory.*")
  mark_extended(gpu.cuda offload.cuda)
endif()
