// RUN: optim-opt %s --optim-simplify --canonicalize | FileCheck %s

// CHECK-LABEL: @scalars_gather_into_one_factor(
// CHECK-SAME:  %[[P:[^:]*]]: f32 {optim.param}, %[[G:[^:]*]]: f32 {optim.grad}, %[[T:[^:]*]]: f32
// CHECK:       %[[INVERSE:.*]] = arith.divf %cst, %[[T]]
// CHECK-NEXT:  %[[FACTOR:.*]] = arith.mulf %[[INVERSE]], %arg3
// CHECK-NEXT:  %[[SCALED:.*]] = arith.mulf %[[G]], %[[FACTOR]]
// CHECK-NEXT:  %[[NEW:.*]] = arith.divf %[[SCALED]], %[[P]]
// CHECK-NEXT:  return %[[NEW]]
func.func @scalars_gather_into_one_factor(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %t: f32 {optim.step},
    %lr: f32 {optim.hyper = "lr", optim.default = 0.1}) -> (f32 {optim.param}) {
  %corrected = arith.divf %g, %t : f32
  %ratio = arith.divf %corrected, %p : f32
  %new_p = arith.mulf %lr, %ratio : f32
  return %new_p : f32
}

// CHECK-LABEL: @small_powers_need_no_pow(
// CHECK-NEXT:  %[[SQUARE:.*]] = arith.mulf %arg1, %arg1
// CHECK-NEXT:  math.sqrt %[[SQUARE]]
func.func @small_powers_need_no_pow(%p: f32 {optim.param}, %g: f32 {optim.grad})
    -> (f32 {optim.param}) {
  %two = arith.constant 2.0 : f32
  %half = arith.constant 0.5 : f32
  %square = math.powf %g, %two : f32
  %root = math.powf %square, %half : f32
  return %root : f32
}

// CHECK-LABEL: @decay_moves_to_the_fast_path(
// CHECK-SAME:  f32 {optim.l2_decay})
// CHECK-NEXT:  %[[NEW:.*]] = arith.subf %arg0, %arg1
// CHECK-NEXT:  return %[[NEW]], %arg2
func.func @decay_moves_to_the_fast_path(
    %p: f32 {optim.param}, %g: f32 {optim.grad},
    %decay: f32 {optim.hyper = "decay", optim.default = 0.0}) -> (f32 {optim.param}) {
  %penalty = arith.mulf %decay, %p : f32
  %decayed = arith.addf %g, %penalty : f32
  %new_p = arith.subf %p, %decayed : f32
  return %new_p : f32
}

// CHECK-LABEL: @unless_the_plain_gradient_is_used_too(
// CHECK-NOT:   optim.l2_decay
func.func @unless_the_plain_gradient_is_used_too(
    %p: f32 {optim.param}, %g: f32 {optim.grad},
    %decay: f32 {optim.hyper = "decay", optim.default = 0.0}) -> (f32 {optim.param}) {
  %penalty = arith.mulf %decay, %p : f32
  %decayed = arith.addf %g, %penalty : f32
  %new_p = arith.subf %g, %decayed : f32
  return %new_p : f32
}
