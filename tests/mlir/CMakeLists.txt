# optim-opt's passes and diagnostics, under the lit and FileCheck of MLIR's own LLVM.
set(lit "${LIBOPTIM_MLIR_ROOT}/build/utils/lit/lit.py")
if(TARGET optimc)
  add_test(NAME mlir
    COMMAND ${Python_EXECUTABLE} ${lit} --verbose -Dwork=${CMAKE_CURRENT_BINARY_DIR}
            -Doptimc=$<TARGET_FILE_DIR:optimc> -Dllvm=${LIBOPTIM_MLIR_ROOT}/bin
            ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(mlir PROPERTIES
    LABELS "compiler;extended" DISABLED $<NOT:$<TARGET_EXISTS:optim-opt>>)
endif()
