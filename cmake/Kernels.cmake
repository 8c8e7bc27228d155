# Generates each kernel set, or takes it ready-made. Defines `kernel_objects` and `kernel_tables`.

# Best first: the runtime takes the first that the CPU can run.
set(LIBOPTIM_KERNEL_SETS avx512 avx2 sse41 CACHE STRING "Kernel sets to build in")
set(LIBOPTIM_KERNEL_DIR "" CACHE PATH "The kernels/ folder of another build, to use as it is")

set(target_sse41 x86-64-linux-sse41)
set(target_avx2 ${target_sse41}-avx-f16c-fma-avx2)
set(target_avx512 ${target_avx2}-avx512-avx512_skylake)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(FATAL_ERROR "liboptim has kernels for x86-64 Linux only, "
                      "not ${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_SYSTEM_NAME}")
endif()

if(LIBOPTIM_KERNEL_DIR)
  set(kernel_dir "${LIBOPTIM_KERNEL_DIR}")
else()
  set(kernel_dir "${PROJECT_BINARY_DIR}/kernels")
  add_subdirectory(compiler)
endif()

foreach(set IN LISTS LIBOPTIM_KERNEL_SETS)
  if(NOT DEFINED target_${set})
    message(FATAL_ERROR "LIBOPTIM_KERNEL_SETS names an unknown set: ${set}")
  endif()
  set(files "${kernel_dir}/${set}.o" "${kernel_dir}/${set}.cpp")
  if(NOT LIBOPTIM_KERNEL_DIR)
    add_custom_command(
      OUTPUT ${files}
      COMMAND optimc --target ${target_${set}} --name ${set} --output "${kernel_dir}"
      DEPENDS optimc
      COMMENT "Generating the ${set} kernels"
      VERBATIM)
  endif()
  list(APPEND kernel_objects "${kernel_dir}/${set}.o")
  list(APPEND kernel_tables "${kernel_dir}/${set}.cpp")
  string(APPEND set_declarations "extern const KernelSet ${set}_kernels;\n")
  string(APPEND set_addresses "&abi::${set}_kernels, ")
endforeach()

configure_file("${CMAKE_CURRENT_LIST_DIR}/built_in_sets.cpp.in" built_in_sets.cpp @ONLY)
list(APPEND kernel_tables "${PROJECT_BINARY_DIR}/built_in_sets.cpp")
