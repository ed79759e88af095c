#include "PackQuantized.h"

#include "Common/Rewrite/QuantizedPacker.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Quantized/ByteSchedule.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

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
    QuantizedPacker packer(operand, width, /*maxCodeBits=*/7);
    packer.packParameters();
    if (bytes) {
      packer.packCodes(*bytes);
      mlir::Builder builder(matmul);
      matmul.setLayoutAttr(bytes->getAttribute(builder));
    } else {
      packer.packCodes();
    }
  }
}
