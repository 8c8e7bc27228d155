# Never built: it puts other architectures' files in compile_commands.json, for clang-tidy and editors.
file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/runtime/platform/cpu/*.cpp")
add_library(optim_cpus_by_file OBJECT EXCLUDE_FROM_ALL ${sources})
target_include_directories(optim_cpus_by_file PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_definitions(optim_cpus_by_file PRIVATE __HVX_ARCH__=68 HWCAP_ASIMDHP=0)
