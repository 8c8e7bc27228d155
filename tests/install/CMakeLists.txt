# Installs the library to a temporary prefix, and uses it as another project would.
if(NOT LIBOPTIM_SANITIZE)
  add_test(NAME install
    COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  set_property(TEST install PROPERTY ENVIRONMENT
    LIBOPTIM_BUILD_DIR=${PROJECT_BINARY_DIR} CMAKE=${CMAKE_COMMAND}
    CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
endif()
