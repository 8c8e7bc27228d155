# What a DSP image links: the kernels alone, or the whole C API with one thread, no files, no shared
# libraries and the program's allocator. Only a LIBOPTIM_MINIMAL build makes them by default.

add_library(optim_kernels STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:optim_tables> ${kernel_objects})

file(GLOB sources CONFIGURE_DEPENDS runtime/minimal.cpp runtime/platform/minimal/*.cpp)
add_library(optim_minimal STATIC EXCLUDE_FROM_ALL ${sources} ${portable_objects})
add_library(liboptim::optim_minimal ALIAS optim_minimal)
target_include_directories(optim_minimal PRIVATE . PUBLIC capi/include)
target_compile_definitions(optim_minimal PUBLIC OPTIM_MINIMAL)

if(machine STREQUAL "hexagon")
  # The kernels' object also holds some of Halide's QuRT support, which nothing calls.
  target_link_options(optim_kernels INTERFACE LINKER:--gc-sections)
  target_link_options(optim_minimal INTERFACE LINKER:--gc-sections)
endif()

if(LIBOPTIM_MINIMAL)
  set_target_properties(optim_kernels optim_minimal PROPERTIES EXCLUDE_FROM_ALL OFF)
  install(TARGETS optim_kernels optim_minimal)
  install(FILES capi/include/liboptim.h TYPE INCLUDE)
endif()
