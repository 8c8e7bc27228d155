# Programs whose output must not depend on the target. They are built here and for ARM.
add_library(target_workload OBJECT workload.c)
target_include_directories(target_workload PRIVATE "${PROJECT_SOURCE_DIR}/capi/include")

add_executable(target_resume resume.c)
target_link_libraries(target_resume PRIVATE target_workload liboptim::optim)

# Static, so that they can also run in Bochs.
add_executable(target_minimal minimal.c)
target_link_libraries(target_minimal PRIVATE target_workload liboptim::optim_minimal -static)

add_executable(target_sweep sweep.cpp)
target_include_directories(target_sweep PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(target_sweep PRIVATE optim_kernels -static m)
