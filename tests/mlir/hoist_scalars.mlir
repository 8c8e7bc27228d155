// RUN: optim-opt %s --optim-hoist-scalars | FileCheck %s
// The pipeline leaves its own output as it is.
// RUN: optim-opt %s --optim-pipeline -o %t
// RUN: optim-opt %t --optim-pipeline | diff - %t

// CHECK-LABEL: @rule(
// CHECK-NEXT:  arith.constant 1.0
// CHECK-NEXT:  math.powf {{.*}} {optim.per_step}
// CHECK-NEXT:  %[[CORRECTION:.*]] = arith.subf {{.*}} {optim.per_step}
// CHECK-NEXT:  %[[MOVED:.*]] = arith.subf %arg0, %arg1 : f32
// CHECK-NEXT:  arith.mulf %[[MOVED]], %[[CORRECTION]] : f32
func.func @rule(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %t: f32 {optim.step},
    %beta: f32 {optim.hyper = "beta", optim.default = 0.9}) -> (f32 {optim.param}) {
  %moved = arith.subf %p, %g {optim.per_step} : f32  // A wrong mark is not trusted.
  %one = arith.constant 1.0 : f32
  %power = math.powf %beta, %t : f32
  %correction = arith.subf %one, %power : f32
  %new_p = arith.mulf %moved, %correction : f32
  return %new_p : f32
}
