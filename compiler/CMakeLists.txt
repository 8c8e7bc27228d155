find_wheel(halide halide_wheel)
find_package(Halide 21 REQUIRED COMPONENTS Halide HINTS "${halide_wheel}/lib64/cmake"
             "${halide_wheel}/lib/cmake")

file(GLOB_RECURSE generator_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/generators/*.cpp")
add_executable(optimc main.cpp compile.cpp catalogue.cpp table_writer.cpp target.cpp
               ${generator_sources})
target_include_directories(optimc PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(optimc PRIVATE Halide::Halide)
# The time goes into libHalide, so optimising the driver would only slow the build.
target_compile_options(optimc PRIVATE -O0 -g0)
target_precompile_headers(optimc PRIVATE <Halide.h>)
compile_in_batches(optimc)

# The generated tables need this one header. With it the kernels folder serves a build that has no
# Halide.
find_file(HALIDE_RUNTIME_HEADER HalideRuntime.h HINTS "${Halide_DIR}/../../../include" REQUIRED)
configure_file("${HALIDE_RUNTIME_HEADER}" "${kernel_dir}/HalideRuntime.h" COPYONLY)
