# Makes the packages as `./dev package --all` does, and uses them outside the checkout.
if(NOT (TARGET optim-opt AND LIBOPTIM_BUILD_PYTHON AND LIBOPTIM_BUILD_JAVA AND GTest_FOUND))
  return()
endif()

find_package(Java 17 REQUIRED COMPONENTS Runtime Development)
find_program(WINE wine)
set(dist ${CMAKE_CURRENT_BINARY_DIR}/dist)
set(with_cargo ${PROJECT_SOURCE_DIR}/tests/rust/require.sh cargo --)
set(package ${Python_EXECUTABLE} -m tools.package ${dist})
set(pytest ${Python_EXECUTABLE} -m pytest -q)

# Each test is a fixture too, for those that name it in AFTER.
function(add_package_test name cost)
  cmake_parse_arguments(PARSE_ARGV 2 test "" "" "COMMAND;AFTER")
  add_test(NAME ${name} COMMAND ${test_COMMAND} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    FIXTURES_SETUP ${name} FIXTURES_REQUIRED "${test_AFTER}" COST ${cost} TIMEOUT 2400)
endfunction()

add_package_test(package.kernels 300 AFTER foreign_kernels COMMAND ${CMAKE_COMMAND}
  --build ${PROJECT_BINARY_DIR} --target optim_kernels_windows-x86_64 optim_kernels_darwin-arm64)
add_package_test(package.make 600 AFTER package.kernels COMMAND ${package} java c python source)
add_package_test(package.make_optimc 0 COMMAND ${package} optimc)
add_package_test(package.make_rust 0 COMMAND ${with_cargo} ${package} rust)

add_package_test(package.c 0 AFTER package.make COMMAND ${pytest} tests/packaging/test_c.py)
add_package_test(package.optimc 0 AFTER package.make package.make_optimc
  COMMAND ${pytest} tests/packaging/test_optimc.py)
add_package_test(package.rust 80 AFTER package.make package.make_rust
  COMMAND ${with_cargo} ${pytest} tests/packaging/test_rust.py)
set_tests_properties(package.make_rust package.rust PROPERTIES
  RESOURCE_LOCK cargo SKIP_RETURN_CODE 77)

add_package_test(package.git 150 COMMAND ${pytest} tests/packaging/test_git.py)
foreach(name IN ITEMS source systems)
  add_package_test(package.${name} 80 AFTER package.make
    COMMAND ${pytest} tests/packaging/test_${name}.py)
endforeach()
set_tests_properties(package.git package.source package.systems PROPERTIES
  RESOURCE_LOCK guests DISABLED $<NOT:$<BOOL:${WINE}>>)

add_package_test(package.workflow 0 COMMAND ${pytest} tests/packaging/test_workflow.py)
set_tests_properties(package.workflow PROPERTIES RESOURCE_LOCK guests)

# The suites, on the very DLL that is in the package.
cmake_path(REPLACE_FILENAME PROJECT_BINARY_DIR windows-x86_64 OUTPUT_VARIABLE windows)
add_package_test(wine.configure 0 AFTER package.make
  COMMAND ${CMAKE_COMMAND} -B ${windows} -DLIBOPTIM_BUILD_TESTS=ON)
add_package_test(wine.build 100 AFTER wine.configure COMMAND ${CMAKE_COMMAND} --build ${windows}
  --target optim_conformance optim_checkpoint_tests optim_offload_tests)
foreach(program IN ITEMS conformance checkpoint_tests offload_tests)
  string(REPLACE _tests "" suite ${program})
  add_package_test(${suite}.wine 50 AFTER wine.build
    COMMAND ${WINE} ${windows}/optim_${program}.exe --gtest_brief=1)
  set_tests_properties(${suite}.wine PROPERTIES RESOURCE_LOCK guests DISABLED $<NOT:$<BOOL:${WINE}>>
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/checkpoint)
endforeach()

set(environment
  DIST=${dist} CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} JAVA=${Java_JAVA_EXECUTABLE}
  JAVAC=${Java_JAVAC_EXECUTABLE} CARGO_TARGET_DIR=${PROJECT_BINARY_DIR}/rust
  WINEPREFIX=${CMAKE_CURRENT_BINARY_DIR}/wine WINEDEBUG=-all LC_ALL=C.UTF-8)
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES LABELS "packaging;extended" ENVIRONMENT "${environment}")
