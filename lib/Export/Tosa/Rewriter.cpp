#include "Rewriter.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Torch/TorchDialect.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

Value Rewriter::makeNative(llvm::StringRef name, TensorType type, mlir::ValueRange operands,
                           llvm::ArrayRef<mlir::NamedAttribute> attributes) {
  auto op = make<torch::OperatorOp>(mlir::TypeRange(type), name, operands, /*regionsCount=*/0U);
  op->setDiscardableAttrs(attributes);
  return op.getResult(0);
}

Value Rewriter::roundToI32(Value input) {
  return makeNative("cast", getTensorType(input).with(DType::I32), input);
}

Value Rewriter::makeLiteral(TensorType type, llvm::ArrayRef<double> elements) {
  DType dtype = type.getDType();
  auto bits = llvm::map_to_vector(elements, [&](double element) {
    return isFloat(dtype) ? encodeFloat(element, dtype) : uint64_t(int64_t(element));
  });
  if (llvm::all_equal(bits))
    return fill(type, bits.front());
  // Versions of MLIR disagree on whether the data of bools has a bit or a byte for each.
  TensorType stored = dtype == DType::Bool ? type.with(DType::I8) : type;
  std::vector<char> bytes;
  for (uint64_t element : bits)
    for (int64_t place = 0; place < getByteSize(dtype); ++place)
      bytes.push_back(char(element >> (8 * place)));
  return cast(make<LiteralOp>(stored, llvm::ArrayRef(bytes)), dtype);
}

Value Rewriter::reorder(Value input, llvm::ArrayRef<int64_t> order) {
  return llvm::is_sorted(order) ? input : make<PermuteOp>(input, order);
}

Value Rewriter::shiftAxis(Value input, int64_t from, int64_t to) {
  auto order = llvm::to_vector(llvm::seq(getTensorType(input).getRank()));
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return reorder(input, order);
}

Value Rewriter::spread(Value line, const Shape &sizes, size_t axis) {
  Shape own(sizes.size(), 1);
  own[axis] = getShape(line).front();
  return broadcast(reshape(line, own), sizes);
}

Value Rewriter::surround(Value input, const Shape &before, const Shape &after, uint64_t bits) {
  Shape sizes = getShape(input);
  for (auto [size, first, last] : llvm::zip_equal(sizes, before, after))
    size = first + size + last;
  TensorType type = getTensorType(input).with(sizes);
  if (type == input.getType())
    return input;
  return make<InsertOp>(type, fill(type, bits), input, before, Shape(sizes.size(), 1));
}

Value Rewriter::take(Value input, int64_t axis, Value indices) {
  Value rows = shiftAxis(input, axis, 0);
  Shape sizes = getShape(rows);
  sizes.front() = getShape(indices).front();
  return shiftAxis(make<GatherOp>(getTensorType(rows).with(sizes), rows, mlir::ValueRange(indices)),
                   0, axis);
}

Value Rewriter::trim(Value image, size_t axis, SymInt reach, int64_t before, int64_t &after) {
  SymInt length = getShape(image)[axis];
  std::optional<int64_t> needed = (reach - before - length).getConstant();
  if (!needed)
    return image;
  after = std::max<int64_t>(*needed, 0);
  return *needed >= 0 ? image : slice(image, axis, 0, length + *needed);
}

Value Rewriter::repeat(Operation *op, mlir::ValueRange operands, TensorType type) {
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

llvm::SmallVector<Operation *> tosa::listOps(mlir::ModuleOp module) {
  llvm::SmallVector<Operation *> ops;
  for (auto function : module.getOps<mlir::func::FuncOp>())
    for (Operation &op : function.front())
      if (op.getNumResults() == 1 && !isControl(&op))
        ops.push_back(&op);
  return ops;
}

void tosa::rewriteOps(mlir::ModuleOp module, llvm::function_ref<Value(Operation *)> rewrite) {
  for (llvm::SmallVector<Operation *> ops = listOps(module); Operation *op : llvm::reverse(ops)) {
    if (Value result = op->use_empty() ? Value() : rewrite(op))
      op->getResult(0).replaceAllUsesWith(result);
    if (op->use_empty())
      op->erase();
  }
}

std::optional<llvm::SmallVector<int64_t>> tosa::getConstants(llvm::ArrayRef<SymInt> values) {
  if (!llvm::all_of(values, std::mem_fn(&SymInt::isConstant)))
    return std::nullopt;
  return llvm::map_to_vector(values, std::mem_fn(&SymInt::getConstantTerm));
}
