/// Makes the two launches of KeyParts.h from one.
#include "Cpu/Passes.h"
#include "KeyParts.h"
#include "rushlight/Core/PassSupport.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static constexpr llvm::StringLiteral stageAttrName = "core.attention_stage";
static constexpr llvm::StringLiteral partsStage = "parts", mergeStage = "merge";

AttentionStage codegen::getStage(KernelOp kernel) {
  auto stage = kernel->getAttrOfType<mlir::StringAttr>(stageAttrName);
  if (!stage)
    return AttentionStage::Whole;
  return stage == partsStage ? AttentionStage::Parts : AttentionStage::Merge;
}

static void eraseAll(mlir::Region &body) {
  body.front().dropAllReferences();
  body.front().clear();
}

static void addTemporary(KernelOp kernel, llvm::StringRef stage) {
  kernel->setAttr(stageAttrName, mlir::StringAttr::get(kernel.getContext(), stage));
  kernel.setPointerCount(kernel.getPointerCount() + 1);
}

/// All that is stored is left to the merge.
static void keepParts(KernelOp kernel) {
  addTemporary(kernel, partsStage);
  eraseAll(kernel.getBodies()[ResultBody]);
  for (StoreOp store :
       llvm::make_early_inc_range(kernel.getBodies()[SoftmaxBody].getOps<StoreOp>()))
    store.erase();
}

/// Of the loop over a row, only what follows from the scores is left.
static void keepMerge(KernelOp kernel, OnlineSoftmax softmax, SymInt parts) {
  addTemporary(kernel, mergeStage);
  kernel.setInner(Shape{parts, 0});
  for (AttentionBody body : {QueryBody, KeyBody, ValueBody})
    eraseAll(kernel.getBodies()[body]);
  softmax.score.replaceAllUsesWith(softmax.product);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(kernel.getBodies()[SoftmaxBody].front())))
    if (op.getNumResults() == 1 && op.use_empty() && !KernelEmitter::isEffect(&op))
      op.erase();
}

static void split(LaunchOp launch, mlir::SymbolTable &symbols, const Target &target) {
  auto kernel = symbols.lookup<KernelOp>(launch.getKernel());
  if (kernel.getForm() != KernelForm::Attention)
    return;
  AttentionProblem problem(kernel, target);
  std::optional<OnlineSoftmax> softmax = OnlineSoftmax::find(kernel, problem);
  AttentionSchedule schedule =
      chooseAttentionSchedules(problem, softmax.has_value(), /*maySplit=*/true, target).front();
  if (schedule.parts == 1)
    return;

  KernelOp first = kernel.clone();
  symbols.insert(first, mlir::Block::iterator(kernel));
  keepParts(first);
  SymInt parts = countUsedParts(problem, schedule);
  keepMerge(kernel, *softmax, parts);

  Shape sizes = {product(problem.batchExtents) * problem.queries, parts,
                 PartRecord::getLength(problem)};
  for (SymInt &size : sizes)
    size = size.substitute(
        [&](SymInt symbol) { return launch.getIntegers()[*getIntegerNumber(symbol)]; });
  mlir::Type type = TensorType::get(launch.getContext(), sizes, DType::F32);

  // The temporary is the tensor after the inputs in both launches: a result of the first, where it
  // stands in for those that are not written, and a further input of the second.
  int64_t temporary = launch.getInputs().size();
  llvm::SmallVector<int64_t> firstTensors, secondTensors;
  for (int64_t tensor : launch.getTensors()) {
    firstTensors.push_back(std::min(tensor, temporary));
    secondTensors.push_back(tensor < temporary ? tensor : tensor + 1);
  }
  firstTensors.push_back(temporary);
  secondTensors.push_back(temporary);
  Shape offsets = launch.getOffsets().vec();
  offsets.emplace_back(0);
  launch.setOffsets(offsets);
  for (auto [tensor, offset] : llvm::zip(firstTensors, offsets))
    offset = tensor == temporary ? 0 : offset;

  mlir::OpBuilder builder(launch);
  auto partsLaunch = LaunchOp::create(builder, launch.getLoc(), type, first.getSymName(),
                                      launch.getInputs(), Value(), firstTensors, offsets,
                                      launch.getIntegers(), launch.getFaults(), SizesAttr());
  launch.setTensors(secondTensors);
  launch.getInputsMutable().append(partsLaunch.getResult(0));
}

std::unique_ptr<mlir::Pass> codegen::createSplitKeysPass(const Target &target) {
  return makePass("rushlight-split-keys", "Share the keys of a decoding step among work items",
                  [=](mlir::ModuleOp module) {
                    mlir::SymbolTable symbols(module);
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      for (LaunchOp launch : llvm::to_vector(function.getOps<LaunchOp>()))
                        split(launch, symbols, target);
                  });
}
