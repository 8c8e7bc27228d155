# Guards what compiled programs rely on. docs/releasing.md has the rules.
if(LIBOPTIM_SANITIZE OR NOT LIBOPTIM_BUILD_PYTHON)
  return()
endif()

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python LIBOPTIM_SHARED=$<TARGET_FILE:optim_shared>
  CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
foreach(name IN ITEMS abidiff interface python)
  add_test(NAME abi.${name}
    COMMAND ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(abi.${name} PROPERTIES LABELS abi ENVIRONMENT "${environment}")
endforeach()
set_tests_properties(abi.abidiff PROPERTIES SKIP_REGULAR_EXPRESSION "[0-9]+ skipped")
