# The linters of tools/lint.py.
if(NOT (LIBOPTIM_BUILD_MLIR AND LIBOPTIM_BUILD_JAVA AND GTest_FOUND))
  set(flags_clang-tidy --built)  # It would not find the headers of the rest.
endif()

foreach(linter IN ITEMS clang-format clang-tidy ruff mypy)
  add_test(NAME lint.${linter}
    COMMAND ${Python_EXECUTABLE} -m tools.lint ${linter} ${PROJECT_BINARY_DIR} ${flags_${linter}}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(lint.${linter} PROPERTIES LABELS lint)
endforeach()

set_tests_properties(lint.clang-tidy lint.mypy PROPERTIES COST 100)
