// RUN: not optimc %s -o %t 2>&1 | FileCheck %s
// RUN: test ! -e %t

func.func @rule(%p: f32 {optim.param}, %g: f32 {optim.grad}) -> (f32 {optim.param}) {
  // CHECK:      optimc.mlir:[[@LINE+2]]:12: error: arith.remf is not supported
  // CHECK-NEXT: %new_p = arith.remf
  %new_p = arith.remf %p, %g : f32
  return %new_p : f32
}
