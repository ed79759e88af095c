// RUN: rushlight-opt %s --rushlight-pipeline='from=core to=optimized rank=0 ranks=3' | FileCheck %s --check-prefix=FIRST
// RUN: rushlight-opt %s --rushlight-pipeline='from=core to=optimized rank=2 ranks=3' | FileCheck %s --check-prefix=LAST
!t = !core.tensor<[6], f32>

// A sum on one rank is still shared out: each rank adds a third, in the program's order.
// FIRST-LABEL: func @gathers_a_sum(
// FIRST: %[[PARTS:.+]]:2 = core.exchange 0{{.*}} peers [2, 1, 2, 1]
// FIRST: %[[TWO:.+]] = core.map <add> %{{.+}}, %[[PARTS]]#1
// FIRST: %[[ALL:.+]] = core.map <add> %[[TWO]], %[[PARTS]]#0 {{.*}} -> !core.tensor<[2], f32>
// FIRST: %[[SUM:.+]] = core.exchange 1(%[[ALL]]) {{.*}} peers [0, 0, 1, 2]
// FIRST: return %[[SUM]]
// LAST-LABEL: func @gathers_a_sum(
// LAST: core.exchange 1({{.*}} peers [0] : (!core.tensor<[2], f32>) -> ()
// LAST-NEXT: return{{$}}
func.func @gathers_a_sum(%a: !t {core.device = "d0"}, %b: !t {core.device = "d1"}, %c: !t {core.device = "d2"}) -> !t {
  %0 = core.transfer %b to "d0" : (!t) -> !t
  %1 = core.transfer %c to "d0" : (!t) -> !t
  %2 = core.map <add> %a, %0 : (!t, !t) -> !t
  %3 = core.map <add> %2, %1 : (!t, !t) -> !t
  return %3 : !t
}

// What depends on nothing that is placed is computed where it is needed, and never sent.
// FIRST-LABEL: func @sends_only_what_is_placed(
// FIRST-NEXT: %[[RESULT:.+]] = core.exchange 2() {{.*}} peers [2]
// FIRST-NEXT: return %[[RESULT]]
// LAST-LABEL: func @sends_only_what_is_placed(
// LAST-NEXT: core.map <exp>
// LAST-NEXT: core.map <mul>
// LAST-NEXT: core.exchange 2
func.func @sends_only_what_is_placed(%anywhere: !t, %c: !t {core.device = "d2"}) -> !t {
  %0 = core.map <exp> %anywhere : (!t) -> !t
  %1 = core.transfer %0 to "d2" : (!t) -> !t
  %2 = core.map <mul> %1, %c : (!t, !t) -> !t
  return %2 : !t
}
