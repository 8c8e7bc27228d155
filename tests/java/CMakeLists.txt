# The tests are outside the package org.liboptim, so they reach only its public API.
if(NOT LIBOPTIM_BUILD_JAVA)
  return()
endif()
find_package(Java 17 REQUIRED COMPONENTS Development)
get_target_property(maven optim_jar MAVEN_COMMAND)
get_target_property(jar optim_jar JAR_FILE)
cmake_path(GET jar PARENT_PATH maven_output)

add_library(optim_old_jni MODULE old_jni.c)

if(TARGET cuda_stand_in AND cuda IN_LIST LIBOPTIM_GPUS)
  find_package(JNI REQUIRED OPTIONAL_COMPONENTS JVM)
  add_library(optim_cuda_jni MODULE cuda_jni.c)
  target_compile_options(optim_cuda_jni PRIVATE -Wno-unused-parameter)
  target_include_directories(optim_cuda_jni SYSTEM PRIVATE
    $<TARGET_PROPERTY:cuda_stand_in,INCLUDE_DIRECTORIES>)
  target_link_libraries(optim_cuda_jni PRIVATE cuda_stand_in JNI::JNI)
  set(cuda -Dcuda.jni.library=$<TARGET_FILE:optim_cuda_jni>)
endif()

add_test(NAME java.junit
  COMMAND ${maven} -Dmaven.main.skip -Djni.library=$<TARGET_FILE:optim_jni>
          -Dold.jni.library=$<TARGET_FILE:optim_old_jni> ${cuda} test)
set_tests_properties(java.junit PROPERTIES
  FAIL_REGULAR_EXPRESSION "(WARNING|Warning)[^\n]*(JNI|native method)" FIXTURES_SETUP java_calls)

add_test(NAME java.covers_the_c_api
  COMMAND ${CMAKE_COMMAND} -DHEADER=${PROJECT_SOURCE_DIR}/capi/include/liboptim.h
          -DLOG=${maven_output}/jni.log -P ${CMAKE_CURRENT_SOURCE_DIR}/coverage.cmake)
add_test(NAME java.skips
  COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/support/expected_skips.py
          ${maven_output}/surefire-reports)
set_tests_properties(java.covers_the_c_api java.skips PROPERTIES FIXTURES_REQUIRED java_calls)

add_test(NAME java.exports_only_jni COMMAND ${CMAKE_NM} -D --defined-only $<TARGET_FILE:optim_jni>)
set_tests_properties(java.exports_only_jni PROPERTIES
  PASS_REGULAR_EXPRESSION " T Java_org_liboptim_" FAIL_REGULAR_EXPRESSION " [A-Za-z] [^J]")

add_test(NAME java.javadoc
  COMMAND ${Java_JAVADOC_EXECUTABLE} -quiet -Xdoclint:all,-missing -Werror -classpath ${jar}
          -sourcepath ${PROJECT_SOURCE_DIR}/bindings/java/src/main/java
          -d ${CMAKE_CURRENT_BINARY_DIR}/javadoc org.liboptim)

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES LABELS java)
