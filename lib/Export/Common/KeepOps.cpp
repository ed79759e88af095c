/// Decides which of the recorded ops stay whole.
#include "Passes.h"
#include "PrimitiveBuilder.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Torch/Names.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/WholeOps.h"

using namespace rushlight;
using namespace rushlight::exporter;
using mlir::ArrayAttr;
using mlir::Attribute;
using torch::OperatorOp;

namespace {
/// Where an op has the parameters that differ in place between the convolutions; 0 if it has none.
struct ConvolutionForm {
  int dilation, isTransposed, outputPadding, groups;
};
} // namespace

static const ConvolutionForm *findConvolutionForm(llvm::StringRef name) {
  static constexpr ConvolutionForm general{5, 6, 7, 8}, plain{5, 0, 0, 6}, transposed{7, 0, 5, 6};
  name.consume_back(".deprecated");
  if (name == "aten.convolution" || name == "aten._convolution")
    return &general;
  if (name == "aten.conv1d" || name == "aten.conv2d" || name == "aten.conv3d")
    return &plain;
  return name.starts_with("aten.conv_transpose") ? &transposed : nullptr;
}

static bool isMaxPool(llvm::StringRef name) {
  return name == "aten.max_pool2d" || name == "aten.max_pool2d_with_indices";
}

/// For an op that gives the start of a sort, the place of its `dim`, which the direction follows.
static int findSortDimension(llvm::StringRef name) {
  if (name == "aten.sort" || name == "aten.argsort")
    return 1;
  return name == "aten.sort.stable" || name == "aten.argsort.stable" || name == "aten.topk" ? 2 : 0;
}

static bool isLegal(const ExportOptions &options, llvm::StringRef name) {
  return llvm::any_of(options.legalOps, [&](const std::string &legal) {
    return torch::getCurrentName(legal) == name;
  });
}

Keeping exporter::chooseKeeping(const ExportOptions &options, std::string_view name) {
  if (isLegal(options, name))
    return Keeping::Always;
  // Other compilers would not find these again in their primitives.
  bool isSort = options.dialect == Dialect::Torch && findSortDimension(name);
  bool isNamed = findConvolutionForm(name) || isMaxPool(name) || isSort;
  return isNamed || !options.decomposes ? Keeping::IfPossible : Keeping::Never;
}

/// A constant for each of `count` axes, or null if one is known only at run time.
static Attribute spread(Attribute item, int64_t count, Attribute ifEmpty = {}) {
  auto list = mlir::dyn_cast<ArrayAttr>(item);
  if (!list || !llvm::all_of(list, llvm::IsaPred<mlir::IntegerAttr>))
    return {};
  if (list.empty())
    return ifEmpty;
  return list.size() == count
             ? list
             : ArrayAttr::get(item.getContext(), llvm::SmallVector<Attribute>(count, list[0]));
}

static bool respell(OperatorOp op, llvm::StringRef name, llvm::ArrayRef<Attribute> items) {
  if (llvm::is_contained(items, Attribute()))
    return false;
  op.setName(name);
  op->setAttr(trace::operandsAttrName, ArrayAttr::get(op.getContext(), items));
  op->removeAttr(trace::operatorAttrName);
  return true;
}

static bool respellConvolution(OperatorOp op, const ConvolutionForm &form, Dialect dialect) {
  mlir::Builder builder(op);
  auto items = op->getAttrOfType<ArrayAttr>(trace::operandsAttrName);
  core::TensorType input = core::getTensorType(op.getOperand(0));
  core::TensorType weight = core::getTensorType(op.getOperand(1));
  int64_t dims = weight.getRank() - 2;
  auto groups = mlir::dyn_cast<mlir::IntegerAttr>(items[form.groups]);
  auto isTransposed = form.isTransposed ? mlir::dyn_cast<mlir::BoolAttr>(items[form.isTransposed])
                                        : builder.getBoolAttr(form.outputPadding != 0);
  if (input.getRank() != weight.getRank() || !isFloat(input.getDType()) || !groups ||
      !isTransposed || input.getElementCount() == 0 || weight.getElementCount() == 0)
    return false;
  bool hasNamedOp = !isTransposed.getValue() && (groups.getInt() == 1 || dims == 2) &&
                    weight.getElementCount().isConstant() && input.getSizes()[1].isConstant();
  if (dialect == Dialect::Linalg && !hasNamedOp)
    return false;
  Attribute zeros = builder.getI64ArrayAttr(llvm::SmallVector<int64_t>(dims, 0));
  return respell(op, "aten.convolution",
                 {items[0], items[1], items[2], spread(items[3], dims), spread(items[4], dims),
                  spread(items[form.dilation], dims), isTransposed,
                  form.outputPadding ? spread(items[form.outputPadding], dims, zeros) : zeros,
                  groups});
}

static bool respellMaxPool(OperatorOp op) {
  auto items = op->getAttrOfType<ArrayAttr>(trace::operandsAttrName);
  core::TensorType input = core::getTensorType(op.getOperand(0));
  bool areIndicesUsed = op.getNumResults() == 2 && !op.getOperands().back().hasOneUse();
  Attribute kernel = spread(items[1], 2);
  return input.getRank() == 4 && isFloat(input.getDType()) && !areIndicesUsed &&
         respell(op, "aten.max_pool2d",
                 {items[0], kernel, spread(items[2], 2, kernel), spread(items[3], 2),
                  spread(items[4], 2), mlir::dyn_cast<mlir::BoolAttr>(items[5])});
}

/// Lets `results` stand in for the first of those that the primitives give, from here on.
static void replaceComputed(OperatorOp record, mlir::ValueRange results) {
  auto computed = llvm::to_vector(record.getOperands().take_back(record.getNumResults()));
  for (auto [old, result] : llvm::zip(computed, results))
    old.replaceUsesWithIf(result, [&](mlir::OpOperand &use) {
      mlir::Operation *user = use.getOwner();
      bool namesPlace =
          mlir::isa<core::StateOp, core::OverwriteOp>(user) && !use.getOperandNumber();
      return !namesPlace && user->getBlock() == record->getBlock() && record->isBeforeInBlock(user);
    });
}

/// Keeps the op, with its first `count` results.
static void substitute(OperatorOp record, size_t count) {
  mlir::OpBuilder builder(record);
  auto op = OperatorOp::create(
      builder, record.getLoc(), mlir::TypeRange(record.getResults().take_front(count)),
      record.getName(), record.getOperands().drop_back(record.getNumResults()), /*regionsCount=*/0);
  op->setDiscardableAttrs(record->getDiscardableAttrDictionary());
  if (count < record.getNumResults())
    op->setAttr(trace::resultsAttrName,
                builder.getArrayAttr(
                    op->getAttrOfType<ArrayAttr>(trace::resultsAttrName).getValue().front()));
  replaceComputed(record, op.getResults());
}

/// The primitives sort the bits of floats, for which torch-mlir has no lowering.
static void substituteSort(OperatorOp record, int place) {
  auto items = record->getAttrOfType<ArrayAttr>(trace::operandsAttrName);
  core::TensorType type = core::getTensorType(record.getOperand(0));
  auto dim = mlir::dyn_cast<mlir::IntegerAttr>(items[place]);
  if (type.getRank() == 0 || !dim || !mlir::isa<mlir::BoolAttr>(items[place + 1]))
    return;
  int64_t axis = dim.getInt() + (dim.getInt() < 0 ? type.getRank() : 0);
  PrimitiveBuilder builder(record);
  std::array<mlir::Type, 2> types{type, type.with(DType::I64)};
  auto sort = builder.make<OperatorOp>(mlir::TypeRange(types), llvm::StringRef("aten.sort"),
                                       record.getOperands().take_front(), /*regionsCount=*/0U);
  sort->setAttr(
      trace::operandsAttrName,
      builder.getArrayAttr({items[0], builder.getI64IntegerAttr(axis), items[place + 1]}));
  sort->setAttr(trace::resultsAttrName, builder.getArrayAttr({items[0], items[0]}));
  SymInt count = core::getTensorType(record.getResult(0)).getSizes()[axis];
  llvm::SmallVector<mlir::Value> results;
  for (mlir::Value all : sort.getResults().take_back(record.getNumResults()))
    results.push_back(builder.slice(all, axis, 0, count));
  replaceComputed(record, results);
}

static void keepOps(mlir::ModuleOp module, const ExportOptions &options) {
  int64_t count = 0;
  module.walk([&](OperatorOp op) {
    const ConvolutionForm *form = findConvolutionForm(op.getName());
    if (!options.decomposes || isLegal(options, op.getName())) {
      // It may draw random numbers, so it must not be merged with an equal op.
      op->setAttr("whole.number", mlir::Builder(op).getI64IntegerAttr(count++));
      if (op->hasAttr(trace::customAttrName))
        return;
      substitute(op, op.getNumResults());
    } else if (int place = findSortDimension(op.getName())) {
      substituteSort(op, place);
    } else if (form ? respellConvolution(op, *form, options.dialect)
                    : isMaxPool(op.getName()) && respellMaxPool(op)) {
      substitute(op, 1);
    }
    op.erase();
  });
}

std::unique_ptr<mlir::Pass> exporter::createKeepOpsPass(const ExportOptions &options) {
  return core::makePass("rushlight-keep-ops",
                        "Let the ops that stay whole replace their primitives",
                        [options](mlir::ModuleOp module) { keepOps(module, options); });
}
