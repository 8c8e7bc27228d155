# Has only the C API's header, so a suite may link the shared library, the static one or the objects.
if(NOT GTest_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(optim_test_support STATIC ${sources})
target_include_directories(optim_test_support
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/capi/include)
target_compile_features(optim_test_support PUBLIC cxx_std_20)
# The loops over elements are here, so this is optimized even in a debug build.
target_compile_options(optim_test_support PRIVATE -O1)
target_link_libraries(optim_test_support PUBLIC GTest::gtest ${CMAKE_DL_LIBS})
compile_in_batches(optim_test_support)

# Nothing refers to it, so the linker would not take it from an archive.
add_library(optim_skip_check OBJECT skips/skips.cpp)
target_link_libraries(optim_skip_check PRIVATE GTest::gtest)
target_compile_options(optim_skip_check PRIVATE -O0)
target_link_libraries(optim_test_support INTERFACE $<TARGET_OBJECTS:optim_skip_check>)
add_dependencies(optim_test_support optim_skip_check)
