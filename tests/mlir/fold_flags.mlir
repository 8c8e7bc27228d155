// RUN: optim-opt %s --optim-fold-flags --canonicalize --cse | FileCheck %s

// CHECK-LABEL: @a_flag_turns_a_slot_on(
// CHECK-SAME:  %[[ON:[^:]*]]: i1 {optim.flag = "on"}, %[[HAS:[^:]*]]: i1 {optim.has = "m"})
// CHECK-SAME:  i1 {optim.when = "m"})
// CHECK-NEXT:  arith.select %[[HAS]],
// CHECK:       return {{.*}}, %[[ON]] :
func.func @a_flag_turns_a_slot_on(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %m: f32 {optim.state = "m"},
    %on: i1 {optim.flag = "on"}
) -> (f32 {optim.param}, f32 {optim.state = "m"}) {
  %direction = arith.select %on, %m, %g : f32
  %new_p = arith.subf %p, %direction : f32
  return %new_p, %g : f32, f32
}

// CHECK-LABEL: @a_comparison_turns_it_off(
// CHECK-SAME:  %[[G:[^: ]*]]: f32 {optim.grad}, %[[M:[^:]*]]: f32 {optim.state = "m"}
// CHECK-SAME:  %[[HAS:[^: ]*]]: i1 {optim.has = "m"})
// CHECK-DAG:   %[[NONE:.*]] = arith.cmpf oeq
// CHECK-DAG:   arith.select %[[HAS]], %[[M]], %[[G]]
// CHECK:       %[[WHEN:.*]] = arith.xori %[[NONE]], %true
// CHECK:       return {{.*}}, %[[WHEN]] :
func.func @a_comparison_turns_it_off(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %m: f32 {optim.state = "m"},
    %momentum: f32 {optim.hyper = "momentum", optim.default = 0.0}
) -> (f32 {optim.param}, f32 {optim.state = "m"}) {
  %zero = arith.constant 0.0 : f32
  %none = arith.cmpf oeq, %momentum, %zero : f32
  %direction = arith.select %none, %g, %m : f32
  %new_p = arith.subf %p, %direction : f32
  return %new_p, %g : f32, f32
}

// The slot is always needed, so the flag stays a choice that the kernel makes.
// CHECK-LABEL: @a_flag_that_changes_no_traffic(
// CHECK-SAME:  %[[ON:[^: ]*]]: i1 {optim.flag = "on"}) -> (f32 {optim.param}, f32 {optim.state = "m"})
// CHECK:       arith.select %[[ON]],
func.func @a_flag_that_changes_no_traffic(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %m: f32 {optim.state = "m"},
    %on: i1 {optim.flag = "on"}
) -> (f32 {optim.param}, f32 {optim.state = "m"}) {
  %ahead = arith.addf %m, %g : f32
  %direction = arith.select %on, %ahead, %m : f32
  %new_p = arith.subf %p, %direction : f32
  return %new_p, %g : f32, f32
}

// The slot must be kept up for the steps that will read it.
// CHECK-LABEL: @a_choice_by_step(
// CHECK-NOT:   optim.when
func.func @a_choice_by_step(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %m: f32 {optim.state = "m"},
    %first: i1 {optim.first_update}
) -> (f32 {optim.param}, f32 {optim.state = "m"}) {
  %direction = arith.select %first, %g, %m : f32
  %new_p = arith.subf %p, %direction : f32
  return %new_p, %g : f32, f32
}
