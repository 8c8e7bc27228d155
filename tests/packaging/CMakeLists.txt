# Makes each language's packages as ./dev package does, and uses them outside the checkout.
if(LIBOPTIM_SANITIZE)
  return()
endif()

set(dist ${CMAKE_CURRENT_BINARY_DIR}/dist)
set(pytest ${Python_EXECUTABLE} -m pytest -q)
set(environment
  DIST=${dist} CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER}
  CARGO_TARGET_DIR=${PROJECT_BINARY_DIR}/rust)

# Any further arguments go before both commands.
function(add_package_tests language)
  add_test(NAME package.make_${language}
    COMMAND ${ARGN} ${Python_EXECUTABLE} -m tools.package ${language} ${PROJECT_BINARY_DIR} ${dist}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  add_test(NAME package.${language}
    COMMAND ${ARGN} ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_${language}.py)
  set_tests_properties(package.make_${language} PROPERTIES FIXTURES_SETUP package_${language})
  set_tests_properties(package.${language} PROPERTIES FIXTURES_REQUIRED package_${language})
endfunction()

add_package_tests(c)

add_package_tests(rust ${PROJECT_SOURCE_DIR}/tests/rust/require.sh cargo --)
set_property(TEST package.rust APPEND PROPERTY FIXTURES_REQUIRED package_c)
set_tests_properties(package.make_rust package.rust PROPERTIES
  RESOURCE_LOCK cargo SKIP_RETURN_CODE 77)

if(LIBOPTIM_BUILD_JAVA)
  find_package(Java 17 REQUIRED COMPONENTS Runtime)
  list(APPEND environment JAVA=${Java_JAVA_EXECUTABLE})
  add_package_tests(java)
endif()

if(LIBOPTIM_BUILD_PYTHON)
  add_package_tests(python)
  add_test(NAME package.git COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_git.py)
  set_tests_properties(package.make_python package.git PROPERTIES COST 80 TIMEOUT 1200)
endif()

if(LIBOPTIM_BUILD_PYTHON AND TARGET optim-opt)
  add_package_tests(optimc)
  set_property(TEST package.optimc APPEND PROPERTY FIXTURES_REQUIRED package_python)
endif()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES LABELS "packaging;extended" ENVIRONMENT "${environment}")
