// RUN: rushlight-opt %s --split-input-file | FileCheck %s

!image = type !torch.tensor
// CHECK-LABEL: func.func private @bare_callee(%arg0: !torch.tensor)
builtin.func private @bare_callee(%x: !image) {
  return
}
// CHECK-LABEL: func.func @bare_names
func @bare_names(%x: !torch.tensor, %v: !torch.vtensor, %c: !torch.bool) {
  torch.prim.If %c -> () {
    // CHECK: func.call @bare_callee
    call @bare_callee(%x) : (!torch.tensor) -> ()
    // CHECK-NEXT: func.constant @bare_callee
    %f = constant @bare_callee : (!torch.tensor) -> ()
    // CHECK-NEXT: func.call_indirect
    call_indirect %f(%x) : (!torch.tensor) -> ()
    torch.prim.If.yield
  } else {
    // CHECK: arith.constant 1 : i64
    %one = constant 1 : i64
    // CHECK-NEXT: torch.overwrite.tensor.contents %arg1 overwrites %arg0
    torch.overwrite.tensor %v overwrites %x : !torch.vtensor, !torch.tensor
    // CHECK-NEXT: torch.operator "call"() {call, constant = 1 : i64, func, return}
    torch.operator "call"() {call, constant = 1, func, return} : () -> ()
    torch.prim.If.yield
  }
  return
}

// -----

// CHECK-LABEL: func.func @generic() -> !torch.int
// CHECK-NEXT:    torch.constant.int 3
"builtin.module"() ({
  "builtin.func"() ({
    %0 = "torch.constant.int"() {value = 3 : si64} : () -> !torch.int
    "std.return"(%0) : (!torch.int) -> ()
  }) {sym_name = "generic", type = () -> !torch.int} : () -> ()
}) : () -> ()

// -----

// CHECK-LABEL: torch.global_slot.module_initializer {
// CHECK:         torch.initialize.global_slots [
// CHECK-NEXT:      @first(%int1 : !torch.int)
// CHECK-NEXT:      @second(%int2 : !torch.int)
// CHECK:       torch.global_slot "private" @first : !torch.int{{ *$}}
torch.global_slot "private" @first : !torch.int {
  %0 = torch.constant.int 1
  torch.global_slot.init %0 : !torch.int
}
torch.global_slot @second : !torch.int {
  %0 = torch.constant.int 2
  torch.global_slot.init %0 : !torch.int
}

// -----

// CHECK-LABEL: @hints_disagree
// CHECK-NEXT:    torch.tensor_static_info_cast %arg0 : !torch.vtensor<[2],f32> to !torch.vtensor<[?],f32>
// CHECK-NEXT:    call @identity({{.+}}) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
// CHECK-NEXT:    torch.tensor_static_info_cast %1 : !torch.vtensor<[?],f32> to !torch.vtensor
// CHECK-NEXT:    torch.derefine %2 : !torch.vtensor to !torch.optional<vtensor>
func.func @hints_disagree(%x: !torch.vtensor<[2],f32>) -> !torch.optional<vtensor> {
  %0 = call @identity(%x) : (!torch.vtensor<[2],f32>) -> !torch.vtensor
  return %0 : !torch.vtensor
}
func.func private @identity(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  return %x : !torch.vtensor<[?],f32>
}
