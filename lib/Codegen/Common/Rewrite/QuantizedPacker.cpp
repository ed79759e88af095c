#include "QuantizedPacker.h"

#include "PanelLayout.h"
#include "rushlight/Core/Expansion.h"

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

bool codegen::hasBlocksOfColumns(DequantizeOp operand) {
  bool found = false;
  forEachSource(operand.getCodes(), [&](Value source) {
    found |= isFloat(getDType(source)) && findSharedRun(source) == 1 && variesByColumn(source) &&
             findSharedColumns(source) >= minBlockSize;
  });
  return found;
}

void QuantizedPacker::packParameters() {
  for (Value parameter : operand.getOperands().drop_front())
    pack(parameter.getDefiningOp<SliceOp>().getInputMutable());
}

/// Finds the codes and parameters that `use` is computed from, and has it read them from panels.
void QuantizedPacker::pack(OpOperand &use) {
  if (!visited.insert(&use).second || !variesByColumn(use.get()))
    return;
  OpOperand &source = skipCastsOfCodes(use);
  if (&source != &use)
    return pack(source);
  Value value = use.get();
  std::optional<Range> range = hasZeroPoints(value) ? std::nullopt : findCodeRange(value);
  int64_t run = findSharedRun(value);
  if (range && run == 1 && CodeLayout::choose(value, width).bits <= maxCodeBits)
    return packWords(use, CodeLayout::choose(value, width));
  bool isI8 = range && llvm::isInt<8>(range->min) && llvm::isInt<8>(range->max);
  bool isU8 = range && range->min >= 0 && llvm::isUInt<8>(range->max);
  bool isStep = isExpansionStep(value.getDefiningOp());
  if (!isStep || ((isI8 || isU8) && !(run >= minBlockSize && isFieldOfByte(value))))
    return packPlane(use, run, isU8 ? DType::U8 : isI8 ? DType::I8 : getDType(value));
  for (OpOperand &input : getStepInputs(value.getDefiningOp()))
    pack(input);
}

void QuantizedPacker::packCodes(const CodeLayout &layout) {
  packWords(skipCastsOfCodes(operand.getCodesMutable()), layout);
}

void QuantizedPacker::packWords(OpOperand &use, const CodeLayout &layout) {
  builder.setInsertionPoint(use.getOwner());
  use.set(castInExpansion(builder, layout.store(builder, use.get()), getDType(use.get())));
}

/// One element for each run along the depth, in the dtype `stored`.
void QuantizedPacker::packPlane(OpOperand &use, int64_t run, DType stored) {
  Element element = findElement(use.get(), getVariables(".i", getTensorType(use.get()).getSizes()));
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
