#include "BodyMatrix.h"

#include "Codes.h"

#include <set>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

MatrixAxis MatrixAxis::join(llvm::ArrayRef<MatrixAxis> axes) {
  MatrixAxis joined;
  for (const MatrixAxis &axis : axes)
    for (auto [variable, extent] : llvm::zip_equal(axis.variables, axis.extents))
      if (extent != 1) {
        joined.variables.push_back(variable);
        joined.extents.push_back(extent);
      }
  return joined.variables.empty() ? MatrixAxis{{0}, {1}} : joined;
}

void MatrixAxis::locate(CudaEmitter &emitter, Point &point, SymInt first, int64_t width) const {
  SymInt size = getSize();
  if (width > 1)
    point.lanes = {width, point.lanes.count * width};
  if (isPadded || floorMod(size, width) == 0)
    point.lanes.count = point.lanes.count * (first <= size - 1).asInt();
  else
    point.lanes.count = max(min(point.lanes.count, size - first), 0);

  SymInt rest = floorDiv(first, width);
  for (size_t axis = variables.size(); axis-- > 0;) {
    bool isLast = axis + 1 == variables.size();
    SymInt own = rest;
    if (axis > 0) {
      SymInt extent = isLast ? floorDiv(extents[axis], width) : extents[axis];
      SymInt outer = floorDiv(rest, extent);
      rest = emitter.let(outer, outer.getRange().max);
      own = extent == 1 ? 0 : emitter.let(own - rest * extent, extent - 1);
    }
    point.coordinates[variables[axis]] = isLast ? own * width + Lanes{width}.getLane() : own;
  }
}

SymInt MatrixAxis::getIndex(CudaEmitter &emitter, const Point &point) const {
  SymInt index = 0;
  for (auto [variable, extent] : llvm::zip(variables, extents))
    index = index * extent + emitter.place(variable, point);
  return index;
}

Point BodyMatrix::locate(CudaEmitter &emitter, Point batch, SymInt row, SymInt column,
                         int64_t width) const {
  Point point = std::move(batch);
  rows.locate(emitter, point, row);
  columns.locate(emitter, point, column, width);
  return complete(emitter, std::move(point));
}

Point BodyMatrix::complete(CudaEmitter &emitter, Point point) const {
  for (auto [variable, coordinate] : coordinates)
    point.coordinates[variable] = emitter.place(coordinate, point);
  return emitter.mask(point, SymBool::fromBit(emitter.place(isInside.asInt(), point)));
}

SymInt BodyMatrix::getPosition(Operation *access) const {
  return BodyEvaluator::getExpression(access).substitute([&](SymInt symbol) {
    auto found = coordinates.find(symbol);
    return found == coordinates.end() ? symbol : found->second;
  });
}

static auto listAccesses(mlir::Block &body) {
  return llvm::filter_to_vector(llvm::make_pointer_range(body), llvm::IsaPred<LoadOp, StoreOp>);
}

int64_t BodyMatrix::findVectorWidth(CudaEmitter &emitter, const MatrixAxis &axis,
                                    int64_t most) const {
  SymInt variable = axis.getFastest();
  if (variable.isConstant() || isInside.asInt().dependsOn(variable))
    return 1;
  auto countScattered = [&](int64_t width) {
    return llvm::count_if(listAccesses(*body), [&](Operation *access) {
      std::optional<SymInt> stride = emitter.getStride(getPosition(access), variable, width);
      return stride != SymInt(0) && stride != SymInt(1);
    });
  };
  int64_t best = axis.isPadded ? most : std::min(most, getPowerOfTwoDivisor(axis.extents.back()));
  for (int64_t width = best / 2; width > 1; width /= 2)
    if (countScattered(width) < countScattered(best))
      best = width;
  return best;
}

/// The sectors of memory for each element, as a warp's threads take neighbours along `axis`.
static double estimateSectors(const BodyMatrix &matrix, const MatrixAxis &axis) {
  constexpr int64_t sectorBytes = 32, typicalSize = 1024;
  int64_t count = std::clamp<int64_t>(axis.extents.back().getRange().max, 1, warpSize);
  double total = 0;
  for (Operation *access : listAccesses(*matrix.body)) {
    SymInt position = matrix.getPosition(access);
    Value element = mlir::isa<LoadOp>(access) ? access->getResult(0) : access->getOperand(0);
    std::set<int64_t> sectors;
    for (int64_t index = 0; index < count; ++index) {
      SymInt place = position.substitute([&](SymInt symbol) -> SymInt {
        if (getIntegerNumber(symbol))
          return std::clamp(typicalSize, symbol.getRange().min, symbol.getRange().max);
        return symbol == axis.getFastest() ? index : 0;
      });
      sectors.insert(place.getConstantTerm() * getByteSize(getDType(element)) / sectorBytes);
    }
    total += double(sectors.size()) / double(count);
  }
  return total;
}

bool BodyMatrix::isReadDownColumns() const {
  return estimateSectors(*this, rows) < estimateSectors(*this, columns);
}

static Value skipWidening(Value value) {
  if (auto expansion = value.getDefiningOp<DequantizeOp>(); expansion && !expansion.getScales())
    return skipWidening(expansion.getCodes());
  auto cast = value.getDefiningOp<CastOp>();
  if (!cast)
    return value;
  DType from = getDType(cast.getInput()), to = getDType(value);
  bool widens = (isHalf(from) && to == DType::F32) || (isByte(from) && to == DType::I32);
  return widens ? skipWidening(cast.getInput()) : value;
}

static bool isZero(CudaEmitter &emitter, Value value) {
  auto parameter = skipWidening(value).getDefiningOp<ParameterOp>();
  return parameter && emitter.getKnownParameter(parameter) == 0;
}

NarrowOperand NarrowOperand::of(CudaEmitter &emitter, mlir::Block &body) {
  Value value = skipWidening(body.back().getOperand(0));
  if (auto map = value.getDefiningOp<MapOp>(); map && map.getKind() == MapKind::Select)
    for (bool keepsIf : {true, false})
      if (isZero(emitter, map.getOperand(keepsIf ? 2 : 1)))
        return {skipWidening(map.getOperand(keepsIf ? 1 : 2)), map.getOperand(0), keepsIf};
  return {value};
}

bool ptx::dependsOn(const BodyMatrix &matrix, Value value, SymInt variable) {
  llvm::SetVector<Value> found;
  found.insert(value);
  for (size_t next = 0; next < found.size(); ++next) {
    Operation *op = found[next].getDefiningOp();
    if (matrix.getPosition(op).dependsOn(variable))
      return true;
    found.insert_range(op->getOperands());
  }
  return false;
}

void ptx::fetchLoads(CudaEmitter &emitter, mlir::Block &body, llvm::MutableArrayRef<Point> points) {
  for (LoadOp load : body.getOps<LoadOp>()) {
    if (!load.getIndices().empty())
      continue;
    llvm::SmallVector<std::pair<std::pair<SymInt, SymInt>, Value>> loaded;
    for (Point &point : points) {
      std::pair key(emitter.place(load.getPosition(), point), point.lanes.count);
      const auto *same = llvm::find_if(loaded, [&](auto &entry) { return entry.first == key; });
      if (same != loaded.end())
        point.values[load] = same->second;
      else
        loaded.emplace_back(key, emitter.compute(load, point));
    }
  }
}

Value ptx::computeOperand(CudaEmitter &emitter, mlir::Block &body, Point &point, DType dtype) {
  expandCodes(emitter, body, point);
  for (GuardOp guard : body.getOps<GuardOp>())
    emitter.execute(guard, point);
  NarrowOperand operand = NarrowOperand::of(emitter, body);
  Value value = emitter.convert(emitter.compute(operand.element, point), operand.getType(), dtype);
  Value zero = emitter.constant(emitter.getElementType(dtype), 0);
  if (operand.condition) {
    Value condition = emitter.compute(operand.condition, point);
    value = operand.keepsIf ? emitter.select(condition, value, zero)
                            : emitter.select(condition, zero, value);
  }
  const Lanes &lanes = point.lanes;
  bool hasZeros = operand.element.getDefiningOp<LoadOp>() &&
                  (lanes.width == 1 || mlir::isa<mlir::VectorType>(value.getType()));
  if (!lanes.isFull() && !hasZeros)
    value = emitter.select(
        lanes.width == 1 ? emitter.test(lanes.count >= 1) : emitter.getMask(lanes), value, zero);
  return emitter.splat(value, lanes.width);
}
