#include "PackQuantized.h"

#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/PanelLayout.h"
#include "Cpu/Quantized/ByteSchedule.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/IntegerRange.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::OpOperand;
using mlir::Value;

/// The operand of the casts that `use` ends in, as far back as that holds the same codes.
static OpOperand &skipCastsOfCodes(OpOperand &use) {
  auto cast = use.get().getDefiningOp<CastOp>();
  if (!isExpansionStep(cast))
    return use;
  std::optional<Range> inner = findCodeRange(cast.getInput()), outer = findCodeRange(cast);
  bool keepsCodes = inner && outer && inner->min == outer->min && inner->max == outer->max;
  return keepsCodes ? skipCastsOfCodes(cast.getInputMutable()) : use;
}

/// Whether `value` follows from one stored byte. That byte is then better kept
/// whole, as other parameters may have some of its bits.
static bool isFieldOfByte(Value value) {
  llvm::SmallVector<Value> sources;
  forEachSource(value, [&](Value source) {
    if (variesByColumn(source))
      sources.push_back(source);
  });
  return sources.size() == 1 && getDType(sources[0]) == DType::U8;
}

/// Whether the blocks that share a scale lie along the columns, as in a weight that is used
/// transposed. Panels would need a scale for each element, so it is better read where it lies.
static bool hasBlocksOfColumns(DequantizeOp operand) {
  bool found = false;
  forEachSource(operand.getCodes(), [&](Value source) {
    found |= isFloat(getDType(source)) && findSharedRun(source) == 1 && variesByColumn(source) &&
             findSharedColumns(source) >= minBlockSize;
  });
  return found;
}

namespace {
/// Rewrites the steps behind one `core.dequantize`.
class Packer {
public:
  Packer(DequantizeOp operand, int64_t width) : builder(operand.getLoc(), operand), width(width) {}

  void packParameters(DequantizeOp operand) {
    for (Value parameter : operand.getOperands().drop_front())
      pack(parameter.getDefiningOp<SliceOp>().getInputMutable());
  }

  /// Finds the codes and parameters that `use` is computed from, and has it read them from panels.
  void pack(OpOperand &use) {
    if (!visited.insert(&use).second || !variesByColumn(use.get()))
      return;
    OpOperand &source = skipCastsOfCodes(use);
    if (&source != &use)
      return pack(source);
    Value value = use.get();
    std::optional<Range> range = hasZeroPoints(value) ? std::nullopt : findCodeRange(value);
    int64_t run = findSharedRun(value);
    if (range && run == 1 && CodeLayout::choose(value, width).bits < 8)
      return packCodes(use, CodeLayout::choose(value, width));
    bool isI8 = range && llvm::isInt<8>(range->min) && llvm::isInt<8>(range->max);
    bool isU8 = range && range->min >= 0 && llvm::isUInt<8>(range->max);
    bool isStep = isExpansionStep(value.getDefiningOp());
    if (!isStep || ((isI8 || isU8) && !(run >= minBlockSize && isFieldOfByte(value))))
      return packPlane(use, run, isU8 ? DType::U8 : isI8 ? DType::I8 : getDType(value));
    for (OpOperand &input : getStepInputs(value.getDefiningOp()))
      pack(input);
  }

  void packCodes(OpOperand &use, const CodeLayout &layout) {
    builder.setInsertionPoint(use.getOwner());
    use.set(castInExpansion(builder, layout.store(builder, use.get()), getDType(use.get())));
  }

private:
  /// One element for each run along the depth, in the dtype `stored`.
  void packPlane(OpOperand &use, int64_t run, DType stored) {
    Element element =
        findElement(use.get(), getVariables(".i", getTensorType(use.get()).getSizes()));
    for (auto [known, packed] : planes)
      if (known == element && packed.getDefiningOp()->isBeforeInBlock(use.getOwner()))
        return use.set(packed);
    builder.setInsertionPoint(use.getOwner());
    Value plane = castInExpansion(builder, use.get(), stored);
    Value panels = PanelLayout{width}.pack(builder, sliceDepth(builder, plane, run));
    use.set(castInExpansion(builder, viewPanels(builder, panels, run, getTensorType(plane)),
                            getDType(use.get())));
    planes.emplace_back(element, use.get());
  }

  mlir::ImplicitLocOpBuilder builder;
  int64_t width;
  llvm::DenseSet<OpOperand *> visited;
  /// What has been packed, and what now stands for it.
  llvm::SmallVector<std::pair<Element, Value>> planes;
};
} // namespace

/// None unless the matmul may multiply bytes, and the target can.
static std::optional<CodeLayout> chooseByteLayout(MatmulOp matmul, DequantizeOp operand,
                                                  int64_t width, const Target &target) {
  if (!matmul->hasAttr(mayRoundLeftAttrName))
    return std::nullopt;
  CodeLayout layout = CodeLayout::choose(operand.getCodes(), width);
  int64_t depth = *operand.getType().getSizes().end()[-2].getConstant();
  return ByteFormat::choose(target, layout, operand, depth) ? std::optional(layout) : std::nullopt;
}

void codegen::packQuantized(mlir::Block &body, const Target &target) {
  // With this many rows, multiplying bytes repays packing a live weight on each call.
  constexpr int64_t minRowsToPackLive = 32;
  llvm::DenseSet<Value> constants = findConstantValues(body);
  for (MatmulOp matmul : body.getOps<MatmulOp>()) {
    auto operand = skipViews(matmul.getRhs()).getDefiningOp<DequantizeOp>();
    if (!operand || matmul.isPacked() || (operand.getType().getSizes().back() <= 1).isTrue())
      continue;
    SymInt columns = operand.getType().getSizes().back();
    std::optional<CodeLayout> bytes =
        chooseByteLayout(matmul, operand, chooseBytePanelWidth(target, columns), target);
    int64_t width =
        bytes ? bytes->width : choosePanelWidth(target, matmul.getType().getDType(), columns);
    bool hasManyRows = (matmul.getType().getSizes().end()[-2] >= minRowsToPackLive).isTrue();
    if ((!constants.contains(operand) && !(bytes && hasManyRows)) || hasBlocksOfColumns(operand))
      continue;
    Packer packer(operand, width);
    packer.packParameters(operand);
    if (bytes) {
      packer.packCodes(skipCastsOfCodes(operand.getCodesMutable()), *bytes);
      mlir::Builder builder(matmul);
      matmul.setLayoutAttr(bytes->getAttribute(builder));
    } else {
      packer.pack(operand.getCodesMutable());
    }
  }
}
