# One small driver for each language, which test_languages.py runs on the same vectors.
if(LIBOPTIM_SANITIZE OR NOT LIBOPTIM_BUILD_PYTHON OR NOT LIBOPTIM_BUILD_JAVA)
  return()
endif()

add_executable(optim_c_driver driver.c)
target_link_libraries(optim_c_driver PRIVATE liboptim::optim)

find_package(Java 17 REQUIRED COMPONENTS Development)
get_target_property(jar optim_jar JAR_FILE)
add_custom_command(
  OUTPUT Driver.class
  COMMAND ${Java_JAVAC_EXECUTABLE} -Xlint:all -Werror -cp ${jar} -d .
          ${CMAKE_CURRENT_SOURCE_DIR}/Driver.java
  DEPENDS Driver.java optim_jar ${jar}
  VERBATIM)
add_custom_target(optim_java_driver ALL DEPENDS Driver.class)

configure_file(Cargo.toml.in Cargo.toml @ONLY)
configure_file(${PROJECT_SOURCE_DIR}/bindings/rust/Cargo.lock Cargo.lock COPYONLY)

set(require ${PROJECT_SOURCE_DIR}/tests/rust/require.sh)
add_test(NAME languages
  COMMAND ${require} cargo -- ${Python_EXECUTABLE} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME languages.rustfmt COMMAND ${require} rustfmt -- cargo fmt --check)
add_test(NAME languages.clippy COMMAND ${require} clippy -- cargo clippy -- -D warnings)

set(environment
  C_DRIVER=$<TARGET_FILE:optim_c_driver> PYTHONPATH=${PROJECT_BINARY_DIR}/python
  JAVA=${Java_JAVA_EXECUTABLE} CLASSPATH=${jar}:${CMAKE_CURRENT_BINARY_DIR}
  CARGO_TARGET_DIR=${PROJECT_BINARY_DIR}/rust LIBOPTIM_LIB_DIR=${PROJECT_BINARY_DIR})
if(TARGET optim-opt)
  list(APPEND environment OPTIMC=$<TARGET_FILE:optimc>)
endif()
set_tests_properties(languages languages.rustfmt languages.clippy PROPERTIES
  ENVIRONMENT "${environment}" RESOURCE_LOCK cargo COST 200 SKIP_RETURN_CODE 77)
set_tests_properties(languages.rustfmt languages.clippy PROPERTIES LABELS lint)
