# Hexagon, with any Clang that targets it. A toolchain's own driver, such as hexagon-clang++, also
# knows where its headers are: name it in CC and CXX.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR hexagon)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

set(HEXAGON_VERSION 68 CACHE STRING "The DSP's architecture: 66 or 68")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HEXAGON_VERSION)
set(LIBOPTIM_KERNEL_SETS hvx_v${HEXAGON_VERSION} CACHE STRING "Kernel sets to build in")

if(NOT DEFINED ENV{CXX} AND NOT DEFINED CMAKE_CXX_COMPILER)
  set(CMAKE_C_COMPILER clang-19 --target=hexagon)
  set(CMAKE_CXX_COMPILER clang++-19 --target=hexagon)
endif()
set(CMAKE_C_FLAGS_INIT "-mv${HEXAGON_VERSION} -mhvx -mhvx-length=128B")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")
