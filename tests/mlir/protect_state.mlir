// RUN: optim-opt %s --optim-protect-state --verify-diagnostics | FileCheck %s

// Weight decay leaves a gradient a gradient, and the mean reaches the divisor only in g - m.
// CHECK-LABEL: @safe(
// CHECK-NOT:   {{optim.exact|optim.unpacked}}
// CHECK:       return
func.func @safe(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %m: f32 {optim.state = "m"},
    %s: f32 {optim.state = "s", optim.non_negative}, %t: f32 {optim.step}
) -> (f32 {optim.param}, f32 {optim.state = "m"}, f32 {optim.state = "s"}) {
  %decay = arith.mulf %t, %p : f32
  %decayed = arith.addf %g, %decay : f32
  %new_m = arith.addf %m, %decayed : f32
  %surprise = arith.subf %decayed, %new_m : f32
  %square = arith.mulf %surprise, %surprise : f32
  %new_s = arith.addf %s, %square : f32
  %inverse = math.rsqrt %new_s : f32
  %update = arith.mulf %new_m, %inverse : f32
  %new_p = arith.subf %p, %update : f32
  return %new_p, %new_m, %new_s : f32, f32, f32
}

// `v` divides a step later, through `peak` and a negative power.
// CHECK-LABEL: @undeclared(
// CHECK-SAME:  {optim.state = "v", optim.unpacked}
// CHECK-SAME:  {optim.non_negative, optim.state = "peak", optim.unpacked}
func.func @undeclared(
    %p: f32 {optim.param}, %g: f32 {optim.grad},
    // expected-warning @below {{'v' divides, so this rule's state takes 16 bits or more}}
    %v: f32 {optim.state = "v"},
    %peak: f32 {optim.state = "peak", optim.non_negative}
) -> (f32 {optim.param}, f32 {optim.state = "v"}, f32 {optim.state = "peak"}) {
  %square = arith.mulf %g, %g : f32
  %new_v = arith.addf %v, %square : f32
  %new_peak = arith.maximumf %peak, %new_v : f32
  %exponent = arith.constant -0.5 : f32
  %inverse = math.powf %peak, %exponent : f32
  %update = arith.mulf %g, %inverse : f32
  %new_p = arith.subf %p, %update : f32
  return %new_p, %new_v, %new_peak : f32, f32, f32
}

// The square of `size` is stored in `v`, whose root divides a step later.
// CHECK-LABEL: @squared_earlier(
// CHECK-SAME:  {optim.non_negative, optim.state = "size", optim.unpacked}
// CHECK-SAME:  {optim.non_negative, optim.state = "v", optim.unpacked}
func.func @squared_earlier(
    %p: f32 {optim.param}, %g: f32 {optim.grad},
    %size: f32 {optim.state = "size", optim.non_negative},
    %v: f32 {optim.state = "v", optim.non_negative}
) -> (f32 {optim.param}, f32 {optim.state = "size"}, f32 {optim.state = "v"}) {
  %new_size = math.absf %g : f32
  %square = arith.mulf %size, %size : f32
  %new_v = arith.addf %v, %square : f32
  %inverse = math.rsqrt %v : f32
  %update = arith.mulf %g, %inverse : f32
  %new_p = arith.subf %p, %update : f32
  return %new_p, %new_size, %new_v : f32, f32, f32
}

// Not every product that is added to the gradient is weight decay.
// CHECK-LABEL: @not_decay(
// CHECK-SAME:  {optim.exact, optim.state = "z"}
func.func @not_decay(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %z: f32 {optim.state = "z"}, %t: f32 {optim.step}
) -> (f32 {optim.param}, f32 {optim.state = "z"}) {
  %both = arith.addf %p, %z : f32
  %scaled = arith.mulf %t, %both : f32
  %new_z = arith.addf %g, %scaled : f32
  %new_p = arith.subf %p, %new_z : f32
  return %new_p, %new_z : f32, f32
}

// `older` copies the weight through `old`.
// CHECK-LABEL: @copies(
// CHECK-SAME:  {optim.exact, optim.state = "old"}
// CHECK-SAME:  {optim.exact, optim.state = "older"}, %{{[^ ]*}} f32 {optim.state = "m"})
func.func @copies(
    %p: f32 {optim.param}, %g: f32 {optim.grad}, %old: f32 {optim.state = "old"},
    %older: f32 {optim.state = "older"}, %m: f32 {optim.state = "m"}
) -> (f32 {optim.param}, f32 {optim.state = "old"}, f32 {optim.state = "older"},
      f32 {optim.state = "m"}) {
  %new_p = arith.subf %older, %m : f32
  return %new_p, %p, %old, %g : f32, f32, f32, f32
}

// Dual averaging: the weight is a copy of the slot.
// CHECK-LABEL: @dual(
// CHECK-SAME:  {optim.exact, optim.state = "z"}
func.func @dual(%p: f32 {optim.param}, %g: f32 {optim.grad}, %z: f32 {optim.state = "z"})
    -> (f32 {optim.param}, f32 {optim.state = "z"}) {
  %new_z = arith.subf %z, %g : f32
  return %new_z, %new_z : f32, f32
}
