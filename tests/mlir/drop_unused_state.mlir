// RUN: optim-opt %s --optim-drop-unused-state --verify-diagnostics | FileCheck %s

// `slow` reaches the parameter only through `fast`, a step later. `idle` feeds only itself.
// CHECK-LABEL: @rule(
// CHECK-SAME:  "fast"}, %{{[^ ]*}} f32 {optim.state = "slow"})
// CHECK-SAME:  -> (f32 {optim.param}, f32 {optim.state = "fast"}, f32 {optim.state = "slow"})
// CHECK-NOT:   arith.mulf
func.func @rule(
    %p: f32 {optim.param}, %g: f32 {optim.grad},
    // expected-warning @below {{'idle' never affects the parameter, and is dropped}}
    %idle: f32 {optim.state = "idle"},
    // expected-warning @below {{'count' never affects the parameter, and is dropped}}
    %count: f32 {optim.carry = "count"},
    %fast: f32 {optim.state = "fast"}, %slow: f32 {optim.state = "slow"}
) -> (f32 {optim.param}, f32 {optim.state = "idle"}, f32 {optim.carry = "count"},
      f32 {optim.state = "fast"}, f32 {optim.state = "slow"}) {
  %scaled = arith.mulf %idle, %count : f32
  %new_idle = arith.mulf %scaled, %g : f32
  %new_p = arith.subf %p, %fast : f32
  return %new_p, %new_idle, %count, %slow, %g : f32, f32, f32, f32, f32
}
