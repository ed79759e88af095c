/// What a program keeps from one call to the next.
#include "Testing.h"
#include "rushlight/Driver/Compile.h"
#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

using namespace rushlight;
using namespace rushlight::test;
using Floats = std::vector<float>;

static constexpr std::string_view text = R"(
!vector = !torch.tensor<[?],f32>
!optional = !torch.optional<tensor>

torch.global_slot "private" @cache : !optional {
  %none = torch.constant.none
  torch.global_slot.init %none : !torch.none
}
torch.global_slot "private" @total : !torch.tensor {
  %0 = torch.tensor.literal(dense<[1.0, 2.0]> : tensor<2xf32>) : !torch.tensor
  torch.global_slot.init %0 : !torch.tensor
}
torch.global_slot "private" @steps : !torch.int {
  %0 = torch.constant.int 0
  torch.global_slot.init %0 : !torch.int
}

func.func @append(%x: !vector) -> !torch.tensor {
  %none = torch.constant.none
  %zero = torch.constant.int 0
  %old = torch.global_slot.get @cache : !optional
  %isEmpty = torch.aten.__is__ %old, %none : !optional, !torch.none -> !torch.bool
  %new = torch.prim.If %isEmpty -> (!torch.tensor) {
    %0 = torch.aten.clone %x, %none : !vector, !torch.none -> !torch.tensor
    torch.prim.If.yield %0 : !torch.tensor
  } else {
    %0 = torch.prim.unchecked_cast %old : !optional -> !torch.tensor
    %1 = torch.prim.ListConstruct %0, %x : (!torch.tensor, !vector) -> !torch.list<tensor>
    %2 = torch.aten.cat %1, %zero : !torch.list<tensor>, !torch.int -> !torch.tensor
    torch.prim.If.yield %2 : !torch.tensor
  }
  torch.global_slot.set @cache = %new : !torch.tensor
  return %new : !torch.tensor
}

func.func @clear_if_long(%x: !vector) -> !vector {
  %none = torch.constant.none
  %two = torch.constant.int 2
  %count = torch.aten.numel %x : !vector -> !torch.int
  %isLong = torch.aten.gt.int %count, %two : !torch.int, !torch.int -> !torch.bool
  torch.prim.If %isLong -> () {
    torch.global_slot.set @cache = %none : !torch.none
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return %x : !vector
}

// For each element of x: steps += 1; total += steps * weight.
func.func @accumulate(%x: !vector) -> !torch.tensor {
  %true = torch.constant.bool true
  %one = torch.constant.int 1
  %count = torch.aten.numel %x : !vector -> !torch.int
  torch.prim.Loop %count, %true, init() {
  ^bb0(%i: !torch.int):
    %steps = torch.global_slot.get @steps : !torch.int
    %next = torch.aten.add.int %steps, %one : !torch.int, !torch.int -> !torch.int
    torch.global_slot.set @steps = %next : !torch.int
    %weight = torch.vtensor.literal(dense_resource<weight> : tensor<2xf32>) : !torch.vtensor<[2],f32>
    %total = torch.global_slot.get @total : !torch.tensor
    %0 = torch.aten.add_.Tensor %total, %weight, %next : !torch.tensor, !torch.vtensor<[2],f32>, !torch.int -> !torch.tensor
    torch.prim.Loop.condition %true, iter()
  } : (!torch.int, !torch.bool) -> ()
  %total = torch.global_slot.get @total : !torch.tensor
  return %total : !torch.tensor
}
)";

namespace {
class StateTest : public testing::TestWithParam<bool> {
protected:
  enum Function : uint8_t { Append, ClearIfLong, Accumulate };

  StateTest() {
    ProgramFile file{Source::copy("state.mlir", text)};
    CompileOptions options;
    options.functions = {"append", "clear_if_long", "accumulate"};
    options.optimize = GetParam();
    options.usesCache = false;
    compileProgram(file, options);
    auto getWeight = [](const WeightSpec &spec) { return makeTensor(spec.type, Floats{10, 100}); };
    program.emplace(*file.compiled, getWeight, runtime::makeCpuDevice(ThreadPool::share(1)));
  }

  HostTensor call(Function function, const Floats &x) {
    return program->call(function, {makeTensor({DType::F32, {int64_t(x.size())}}, x)}).at(0);
  }

  std::optional<Program> program;
};
} // namespace

TEST_P(StateTest, SlotGrowsAndGoesBackToNone) {
  HostTensor first = call(Append, {1, 2});
  EXPECT_EQ(toVector<float>(first), Floats({1, 2}));
  first.getElements<float>()[0] = 99;
  call(ClearIfLong, {0});
  EXPECT_EQ(toVector<float>(call(Append, {3, 4, 5})), Floats({1, 2, 3, 4, 5}));
  EXPECT_EQ(toVector<float>(call(Append, {})), Floats({1, 2, 3, 4, 5}));
  call(ClearIfLong, {0, 0, 0});
  EXPECT_EQ(toVector<float>(call(Append, {6})), Floats({6}));
  EXPECT_EQ(toVector<float>(call(Append, {7})), Floats({6, 7}));
}

TEST_P(StateTest, LoopIsTheFirstToUseSlots) {
  EXPECT_EQ(toVector<float>(call(Accumulate, {})), Floats({1, 2}));
  EXPECT_EQ(toVector<float>(call(Accumulate, {0, 0})), Floats({31, 302}));
  EXPECT_EQ(toVector<float>(call(Accumulate, {0})), Floats({61, 602}));
}

INSTANTIATE_TEST_SUITE_P(Optimized, StateTest, testing::Bool());
