/// The steps of a kernel, and its calling convention.
#include "CudaEmitter.h"

#include "Common/ScheduleNotes.h"
#include "HugeOperands.h"
#include "rushlight/Codegen/Backend.h"
#include "rushlight/Core/Siblings.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::Value;

static constexpr unsigned globalSpace = 1, sharedSpace = 3;
static constexpr int64_t sharedAlignment = 128;
static constexpr int64_t maxGridBlocks = std::numeric_limits<int32_t>::max();
static constexpr int64_t wordBytes = sizeof(int64_t);
static constexpr int64_t headerWords = sizeof(cuda::ParameterHeader) / wordBytes;

CudaEmitter::CudaEmitter(KernelOp kernel, llvm::ArrayRef<LaunchOp> launches, const Gpu &gpu)
    : BodyEvaluator(kernel), gpu(gpu), launches(launches),
      pointerAlignments(kernel.getPointerCount(), cuda::inputAlignment) {
  narrowsIndices = true;
  for (LaunchOp launch : launches) {
    integerCount = std::max<int64_t>(integerCount, launch.getIntegers().size());
    for (auto [alignment, offset] : llvm::zip(pointerAlignments, launch.getOffsets()))
      alignment = std::min(alignment, getPowerOfTwoDivisor(offset));
  }
  if (countParameterWords() > cuda::maxParameterWords)
    fail("a kernel has {} arguments, and a GPU takes at most {}",
         countParameterWords() - headerWords, cuda::maxParameterWords - headerWords);
  setInsertionPoint(kernel);
  module = mlir::ModuleOp::create(*this, kernel.getSymName());
  clearInsertionPoint();
}

std::optional<int64_t> CudaEmitter::getKnownParameter(ParameterOp op) const {
  auto getBits = [&](LaunchOp launch) { return launch.getIntegers()[op.getIndex()]; };
  if (!llvm::all_equal(llvm::map_range(launches, getBits)))
    return std::nullopt;
  return getBits(launches.front()).getConstant();
}

int64_t CudaEmitter::countParameterWords() {
  return headerWords + getMostSiblings(kernel) * (kernel.getPointerCount() + integerCount);
}

void CudaEmitter::startEntry(const Grid &grid) {
  setInsertionPointToEnd(module.getBody());
  auto function = LLVM::LLVMFuncOp::create(
      *this, cuda::getEntryName(kernel.getSymName().str(), stepCount),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()), getPointerType()));
  function.setCConv(LLVM::CConv::PTX_Kernel);
  function.setConvergent(true);
  function.setNoUnwind(true);
  function.setArgAttr(
      0, LLVM::LLVMDialect::getByValAttrName(),
      mlir::TypeAttr::get(LLVM::LLVMArrayType::get(getI64Type(), countParameterWords())));
  function.setArgAttr(0, LLVM::LLVMDialect::getAlignAttrName(), getI64IntegerAttr(wordBytes));
  llvm::SmallVector<mlir::Attribute> bounds = {
      getStrArrayAttr({"nvvm.maxntid", std::to_string(grid.threads)})};
  if (grid.residentBlocks > 0)
    bounds.push_back(getStrArrayAttr({"nvvm.minctasm", std::to_string(grid.residentBlocks)}));
  function.setPassthroughAttr(getArrayAttr(bounds));
  setInsertionPointToStart(function.addEntryBlock(*this));
  setInsertionPoint(LLVM::ReturnOp::create(*this, mlir::ValueRange()));
  parameter = function.getArgument(0);
  sharedBytes = 0;
}

SymInt CudaEmitter::readSpecialRegister(llvm::StringRef name, SymInt max) {
  if (max == 0)
    return 0;
  Value value = callIntrinsic(("llvm.nvvm.read.ptx.sreg." + name).str(), getI32Type(), {})[0];
  return this->name(make<arith::ExtUIOp>(getI64Type(), value), max);
}

Value CudaEmitter::readParameter(mlir::Type type, SymInt word) {
  return make<LLVM::LoadOp>(type, getAddress(parameter, DType::I64, word), wordBytes);
}

Value CudaEmitter::getInteger(size_t number) {
  return readParameter(getI64Type(), firstInteger + number);
}

void CudaEmitter::bindParameter() {
  int64_t mostSiblings = getMostSiblings(kernel), pointerCount = kernel.getPointerCount();
  sibling = readSpecialRegister("ctaid.y", mostSiblings - 1);
  SymInt siblings = mostSiblings == 1 ? 1 : readSpecialRegister("nctaid.y", mostSiblings);
  bind(getSiblingCountSymbol(), evaluate(siblings));
  firstInteger = headerWords + siblings * pointerCount + sibling * integerCount;

  Values pointers;
  for (int64_t number = 0; number < pointerCount; ++number) {
    pointers.push_back(readParameter(LLVM::LLVMPointerType::get(getContext(), globalSpace),
                                     headerWords + sibling * pointerCount + number));
    assumeAligned(pointers.back(), pointerAlignments[number]);
    // No input of a launch is the tensor that it updates.
    if (llvm::all_of(launches, [&](LaunchOp launch) {
          return launch.getTensors()[number] < launch.getInputs().size();
        }))
      readOnly.insert(pointers.back());
  }
  bindArguments(std::move(pointers));
}

/// All threads get the same answer, as this launch writes no lower number than its own.
SymBool CudaEmitter::hasEarlierFault() {
  using Header = cuda::ParameterHeader;
  Value address = readParameter(getI64Type(), offsetof(Header, faults) / wordBytes);
  Value hasRecord = make<arith::CmpIOp>(arith::CmpIPredicate::ne, address, evaluate(0));
  auto compareSequences = [&]() -> Values {
    Value record =
        make<LLVM::IntToPtrOp>(LLVM::LLVMPointerType::get(getContext(), globalSpace), address);
    Value earliest = make<LLVM::LoadOp>(getI64Type(), record, wordBytes, /*isVolatile=*/true);
    Value own = readParameter(getI64Type(), offsetof(Header, sequence) / wordBytes);
    return {make<arith::CmpIOp>(arith::CmpIPredicate::slt, earliest, own)};
  };
  return nameCondition(choose(nameCondition(hasRecord), compareSequences, {test(false)})[0]);
}

void CudaEmitter::reportFault(int64_t fault, Value value, const Lanes &lanes) {
  using Header = cuda::ParameterHeader;
  using Record = cuda::FaultRecord;
  when(lanes.count > 0, [&] {
    Value record = readParameter(LLVM::LLVMPointerType::get(getContext(), globalSpace),
                                 offsetof(Header, faults) / wordBytes);
    Value own = readParameter(getI64Type(), offsetof(Header, sequence) / wordBytes);
    Value swap = make<LLVM::AtomicCmpXchgOp>(record, evaluate(Record::none), own,
                                             LLVM::AtomicOrdering::monotonic,
                                             LLVM::AtomicOrdering::monotonic, "device");
    when(make<LLVM::ExtractValueOp>(swap, 1), [&] {
      int64_t faultCount = LaunchOp(launches.front()).getFaults().size();
      store(evaluate(sibling * faultCount + fault), record, DType::I64,
            offsetof(Record, guard) / wordBytes);
      store(value, record, DType::I64, offsetof(Record, value) / wordBytes);
    });
  });
}

void CudaEmitter::addStep(const Grid &grid, llvm::function_ref<void()> emitThread) {
  RUSHLIGHT_ASSERT(grid.threads % warpSize == 0 && grid.threads <= maxBlockThreads);
  if ((grid.blocks <= 0).isTrue())
    return;
  startEntry(grid);
  bindParameter();
  block = readSpecialRegister(
      "ctaid.x", (grid.blocks <= maxGridBlocks).isTrue() ? grid.blocks - 1 : maxGridBlocks - 1);
  thread = readSpecialRegister("tid.x", grid.threads - 1);
  warp = let(floorDiv(thread, warpSize), grid.threads / warpSize - 1);
  laneInWarp = name(make<arith::AndIOp>(evaluate(thread), evaluate(warpSize - 1)), warpSize - 1);
  when(!hasEarlierFault(), emitThread);
  clearInsertionPoint();

  RUSHLIGHT_ASSERT(sharedBytes <= cuda::maxSharedBytes);
  SymInt blocks = where(stepCondition, grid.blocks, 0);
  SymInt kind =
      where(grid.yieldsToCublas, int64_t(cuda::StepKind::KernelWithoutCublas), int64_t(grid.kind));
  steps.insert(steps.end(), {kind, blocks, grid.threads, sharedBytes});
  totalBlocks = totalBlocks + blocks;
  descriptions.push_back(grid.description);
  ++stepCount;
}

void CudaEmitter::addGemm(const cuda::Gemm<SymInt> &gemm) {
  steps.insert(steps.end(), {int64_t(cuda::StepKind::Gemm), stepCondition.asInt(), 0, 0});
  steps.insert(steps.end(), {gemm.batch, gemm.rows, gemm.columns, gemm.depth, gemm.allowsTf32});
  for (const auto &[pointer, byteOffset, dtype, batchStride, rowStride, columnStride] :
       {gemm.left, gemm.right, gemm.result})
    steps.insert(steps.end(), {pointer, byteOffset, dtype, batchStride, rowStride, columnStride});
  descriptions.push_back("cuBLAS");
  ++stepCount;
}

void CudaEmitter::onlyIf(SymBool condition, llvm::function_ref<void()> addSteps) {
  SymBool outer = std::exchange(stepCondition, stepCondition && condition);
  size_t first = descriptions.size();
  if (!stepCondition.isFalse())
    addSteps();
  if (!condition.isTrue())
    for (std::string &description : llvm::drop_begin(descriptions, first))
      description += format(", if {}", condition.asInt());
  stepCondition = outer;
}

SymInt CudaEmitter::reserveWorkspace(SymInt bytes) {
  SymInt units = where(stepCondition, ceilDiv(bytes, cuda::allocationAlignment), 0);
  return std::exchange(workspaceBytes, workspaceBytes + units * cuda::allocationAlignment);
}

Value CudaEmitter::getWorkspace(SymInt offset) {
  using Header = cuda::ParameterHeader;
  Value start = readParameter(LLVM::LLVMPointerType::get(getContext(), globalSpace),
                              offsetof(Header, workspace) / wordBytes);
  SymInt stride = name(readParameter(getI64Type(), offsetof(Header, workspaceStride) / wordBytes));
  start = getAddress(start, DType::U8, sibling * stride);
  assumeAligned(start, cuda::allocationAlignment);
  return getAddress(start, DType::U8, offset);
}

Value CudaEmitter::reserveShared(int64_t bytes) {
  std::string symbol = cuda::getEntryName(kernel.getSymName().str(), stepCount) + "_shared";
  auto memory = module.lookupSymbol<LLVM::GlobalOp>(symbol);
  if (!memory) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    memory = LLVM::GlobalOp::create(*this, LLVM::LLVMArrayType::get(getI8Type(), 0),
                                    /*isConstant=*/false, LLVM::Linkage::External, symbol,
                                    mlir::Attribute(), sharedAlignment, sharedSpace);
  }
  Value start = make<LLVM::AddressOfOp>(memory);
  assumeAligned(start, sharedAlignment);
  int64_t offset = llvm::alignTo(sharedBytes, sharedAlignment);
  sharedBytes = offset + bytes;
  return getAddress(start, DType::U8, offset);
}

void CudaEmitter::finish() {
  expandHugeOperands(*this, module);
  Shape configuration = {countParameterWords(), getSiblingCountSymbol(), workspaceBytes};
  llvm::append_range(configuration, steps);
  module->setAttr(itemsAttrName, SizeAttr::get(getContext(), totalBlocks));
  module->setAttr(configurationAttrName, SizesAttr::get(getContext(), configuration));
  module->setAttr(schedulesAttrName, getStrArrayAttr(llvm::SmallVector<llvm::StringRef>(
                                         descriptions.begin(), descriptions.end())));
}
