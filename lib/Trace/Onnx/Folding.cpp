#include "Folding.h"

#include "Element.h"
#include "Failure.h"

#include <llvm/ADT/TypeSwitch.h>
#include <llvm/Support/SaveAndRestore.h>
#include <mlir/IR/DialectResourceBlobManager.h>

namespace rushlight::trace {

using ops::Node;

static constexpr int64_t maxElements = 4096;
/// Bounds on the search for one element.
static constexpr int maxSteps = 2048, maxDepth = 200;

namespace {
using Index = llvm::SmallVector<int64_t>;

/// One element of a tensor with constant sizes, by its row-major position.
struct Place {
  mlir::Value tensor;
  int64_t position;
};

class ElementEvaluator {
public:
  explicit ElementEvaluator(CoreGraph &graph) : graph(graph) {}

  std::optional<Element> find(Place place) {
    steps = 0;
    return evaluate(place);
  }
  /// Where the element was computed, before any ops that only moved it.
  Place findOrigin(Place place);
  void checkExactness() const;

private:
  std::optional<Element> evaluate(Place place);
  std::optional<int64_t> evaluateIndex(Place place);
  std::optional<Place> findSource(Place place);
  std::optional<Place> findGathered(core::GatherOp op, const Index &index);
  std::optional<Element> evaluateMap(core::MapOp op, int64_t position);
  std::optional<Element> combine(Combiner combiner, mlir::Value input, Index first,
                                 const Index &counts);

  CoreGraph &graph;
  ElementArithmetic arithmetic;
  int steps = 0, depth = 0;
};
} // namespace

static std::optional<Index> toConstants(llvm::ArrayRef<SymInt> values) {
  Index constants;
  for (SymInt value : values) {
    if (!value.isConstant())
      return std::nullopt;
    constants.push_back(value.getConstantTerm());
  }
  return constants;
}

static std::optional<Index> getSizes(mlir::Value tensor) {
  return toConstants(core::getTensorType(tensor).getSizes());
}

static Index unravel(int64_t position, const Index &sizes) {
  Index index(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis])
    index[axis] = position % sizes[axis];
  return index;
}

static std::optional<Place> locate(mlir::Value tensor, const Index &index) {
  std::optional<Index> sizes = getSizes(tensor);
  if (!sizes)
    return std::nullopt;
  int64_t position = 0;
  for (auto [size, at] : llvm::zip(*sizes, index)) {
    if (at < 0 || at >= size)
      return std::nullopt;
    position = position * size + at;
  }
  return Place{tensor, position};
}

static std::optional<Element> decode(uint64_t bits, DType dtype) {
  if (isFloat(dtype))
    return decodeFloat(bits, dtype);
  if (!isIntegerOrBool(dtype))
    return std::nullopt;
  return SymInt(dtype <= DType::U8 ? bits : llvm::SignExtend64(bits, getByteSize(dtype) * 8));
}

static std::optional<Element> readLiteral(core::LiteralOp op, int64_t position) {
  DType dtype = op.getType().getDType();
  size_t size = getByteSize(dtype);
  uint64_t bits = 0;
  if (size > sizeof bits)
    return std::nullopt;
  auto dense = mlir::dyn_cast<mlir::DenseElementsAttr>(op.getData());
  llvm::ArrayRef<char> bytes =
      dense ? dense.getRawData()
            : mlir::cast<mlir::DenseResourceElementsAttr>(op.getData()).getData();
  if (dense && dense.isSplat())
    std::memset(&bits, bytes.front(), size);
  else
    std::memcpy(&bits, &bytes[position * size], size);
  return decode(bits, dtype);
}

static std::optional<Place> findSliced(core::SliceOp op, Index index) {
  std::optional<Index> starts = toConstants(op.getStarts()), steps = toConstants(op.getSteps());
  if (!starts || !steps)
    return std::nullopt;
  for (auto [at, start, step] : llvm::zip(index, *starts, *steps))
    at = start + step * at;
  return locate(op.getInput(), index);
}

static std::optional<Place> findInserted(core::InsertOp op, Index index, int64_t position) {
  std::optional<Index> starts = toConstants(op.getStarts()), steps = toConstants(op.getSteps());
  if (!starts || !steps || !getSizes(op.getUpdate()))
    return std::nullopt;
  for (auto [at, start, step] : llvm::zip(index, *starts, *steps))
    at = (at - start) % step == 0 ? (at - start) / step : -1;
  return locate(op.getUpdate(), index).value_or(Place{op.getTarget(), position});
}

std::optional<int64_t> ElementEvaluator::evaluateIndex(Place place) {
  std::optional<Element> element = evaluate(place);
  return element ? std::get<SymInt>(*element).getConstant() : std::nullopt;
}

std::optional<Place> ElementEvaluator::findGathered(core::GatherOp op, const Index &index) {
  Index source;
  for (mlir::Value indices : op.getIndices()) {
    std::optional<Place> place = locate(indices, index);
    std::optional<int64_t> at = place ? evaluateIndex(*place) : std::nullopt;
    if (!at)
      return std::nullopt;
    source.push_back(*at);
  }
  llvm::append_range(source,
                     llvm::drop_begin(index, core::getTensorType(op.getIndices()[0]).getRank()));
  return locate(op.getInput(), source);
}

/// The element of an operand that this one is a copy of.
std::optional<Place> ElementEvaluator::findSource(Place place) {
  mlir::Operation *defining = place.tensor.getDefiningOp();
  std::optional<Index> sizes = getSizes(place.tensor);
  if (!defining || !sizes)
    return std::nullopt;
  Index index = unravel(place.position, *sizes);
  return llvm::TypeSwitch<mlir::Operation *, std::optional<Place>>(defining)
      .Case([&](core::ReshapeOp op) {
        return getSizes(op.getInput()) ? std::optional(Place{op.getInput(), place.position})
                                       : std::nullopt;
      })
      .Case([&](core::BroadcastOp op) {
        for (auto [at, size] : llvm::zip(index, core::getTensorType(op.getInput()).getSizes()))
          at = size == 1 ? 0 : at;
        return locate(op.getInput(), index);
      })
      .Case([&](core::PermuteOp op) {
        Index source(index.size());
        for (auto [axis, at] : llvm::zip(op.getOrder(), index))
          source[axis] = at;
        return locate(op.getInput(), source);
      })
      .Case([&](core::SliceOp op) { return findSliced(op, index); })
      .Case([&](core::InsertOp op) { return findInserted(op, index, place.position); })
      .Case([&](core::GatherOp op) { return findGathered(op, index); })
      .Case([&](core::MapOp op) -> std::optional<Place> {
        std::optional<int64_t> condition = op.getKind() == MapKind::Select
                                               ? evaluateIndex({op.getOperand(0), place.position})
                                               : std::nullopt;
        if (!condition)
          return std::nullopt;
        return Place{op.getOperand(*condition ? 1 : 2), place.position};
      })
      .Default([](mlir::Operation *) { return std::nullopt; });
}

Place ElementEvaluator::findOrigin(Place place) {
  while (std::optional<Place> source = ++steps < maxSteps ? findSource(place) : std::nullopt)
    place = *source;
  return place;
}

std::optional<Element> ElementEvaluator::evaluateMap(core::MapOp op, int64_t position) {
  llvm::SmallVector<Element, 3> operands;
  for (mlir::Value input : op.getInputs()) {
    std::optional<Element> operand = evaluate({input, position});
    if (!operand)
      return std::nullopt;
    operands.push_back(*operand);
  }
  return arithmetic.map(op.getKind(), operands,
                        core::getTensorType(op.getInputs().back()).getDType());
}

/// Combines the box of elements that has `counts` of them along each axis, from `first` on.
std::optional<Element> ElementEvaluator::combine(Combiner combiner, mlir::Value input, Index first,
                                                 const Index &counts) {
  DType dtype = core::getTensorType(input).getDType();
  int64_t count = llvm::product_of(counts);
  if (count == 0 && combiner <= Combiner::Product)
    return arithmetic.cast(SymInt(combiner == Combiner::Product), dtype);
  MapKind kind = combiner == Combiner::Sum       ? MapKind::Add
                 : combiner == Combiner::Product ? MapKind::Mul
                 : combiner == Combiner::Min     ? MapKind::Min
                                                 : MapKind::Max;
  std::optional<Element> total;
  for (int64_t offset = 0; offset < count; ++offset) {
    Index index = unravel(offset, counts);
    for (auto [at, start] : llvm::zip(index, first))
      at += start;
    std::optional<Element> next = evaluate(*locate(input, index));
    total = next && total ? arithmetic.map(kind, std::array{*total, *next}, dtype) : next;
    if (!total)
      break;
  }
  return total;
}

std::optional<Element> ElementEvaluator::evaluate(Place place) {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  if (depth > maxDepth)
    return std::nullopt;
  auto [tensor, position] = findOrigin(place);
  for (Body *body = &graph.getBody(); body; body = body->parent)
    if (auto read = body->reads.find(tensor); read != body->reads.end())
      return read->second;
  if (!tensor.getDefiningOp() || steps >= maxSteps)
    return std::nullopt;
  DType dtype = core::getTensorType(tensor).getDType();
  return llvm::TypeSwitch<mlir::Operation *, std::optional<Element>>(tensor.getDefiningOp())
      .Case([&](core::ConstantOp op) { return decode(op.getBits(), dtype); })
      .Case([&](core::LiteralOp op) { return readLiteral(op, position); })
      .Case([&](core::SizeOp op) { return Element(op.getValue()); })
      .Case([&](core::IotaOp) { return Element(SymInt(position)); })
      .Case([&](core::MapOp op) { return evaluateMap(op, position); })
      .Case([&](core::CastOp op) {
        std::optional<Element> input = evaluate({op.getInput(), position});
        return input ? arithmetic.cast(*input, dtype) : std::nullopt;
      })
      .Case([&](core::GuardOp op) {
        return evaluateIndex({op.getValid(), position}) == 1 ? evaluate({op.getInput(), position})
                                                             : std::nullopt;
      })
      .Case([&](core::ReduceOp op) -> std::optional<Element> {
        std::optional<Index> sizes = getSizes(op.getInput());
        // A kernel sums floats in an order of its own.
        if (!sizes || (isFloat(dtype) && op.getCombiner() == Combiner::Sum))
          return std::nullopt;
        Index first = unravel(position, *getSizes(tensor)), counts(sizes->size(), 1);
        for (int64_t axis : op.getAxes()) {
          first.insert(first.begin() + axis, 0);
          counts[axis] = (*sizes)[axis];
        }
        return combine(op.getCombiner(), op.getInput(), first, counts);
      })
      .Case([&](core::ScanOp op) -> std::optional<Element> {
        if (isFloat(dtype))
          return std::nullopt;
        Index first = unravel(position, *getSizes(tensor)), counts(first.size(), 1);
        counts[op.getAxis()] = std::exchange(first[op.getAxis()], 0) + 1;
        return combine(op.getCombiner(), op.getInput(), first, counts);
      })
      .Default([](mlir::Operation *) { return std::nullopt; });
}

void ElementEvaluator::checkExactness() const {
  graph.check(
      arithmetic.isExact,
      {"a size is computed as a float or an i32, and is too large to be exact in that type, "
       "or is divided by 0"});
}

static std::optional<int64_t> countFewElements(Node tensor) {
  std::optional<Index> sizes = getSizes(unwrap(tensor));
  if (!sizes || llvm::product_of(*sizes) > maxElements)
    return std::nullopt;
  return llvm::product_of(*sizes);
}

template <typename T>
static std::optional<std::vector<T>> findAll(CoreGraph &graph, Node tensor) {
  std::optional<int64_t> count = countFewElements(tensor);
  if (!count)
    return std::nullopt;
  ElementEvaluator evaluator(graph);
  std::vector<T> values;
  for (int64_t position = 0; position < *count; ++position) {
    std::optional<Element> element = evaluator.find({unwrap(tensor), position});
    if (!element || !std::holds_alternative<T>(*element))
      return std::nullopt;
    values.push_back(std::get<T>(*element));
  }
  evaluator.checkExactness();
  return values;
}

std::optional<Shape> Folder::findIntegers(Node tensor) { return findAll<SymInt>(graph, tensor); }

std::optional<std::vector<double>> Folder::findFloats(Node tensor) {
  if (isFloat(graph.getDType(tensor)))
    return findAll<double>(graph, tensor);
  std::optional<Shape> integers = findIntegers(tensor);
  std::optional<Index> constants = integers ? toConstants(*integers) : std::nullopt;
  if (!constants)
    return std::nullopt;
  return std::vector<double>(constants->begin(), constants->end());
}

Shape Folder::readIntegers(Node tensor, Range range) {
  std::optional<int64_t> count = countFewElements(tensor);
  if (!count)
    failAtLimit("an operand that holds sizes, axes or bounds must have a known length of at most "
                "{}, but it has the sizes {}",
                maxElements, graph.getSizes(tensor));
  Shape values;
  for (int64_t position = 0; position < *count; ++position) {
    ElementEvaluator evaluator(graph);
    if (std::optional<Element> element = evaluator.find({unwrap(tensor), position})) {
      evaluator.checkExactness();
      values.push_back(std::get<SymInt>(*element));
      continue;
    }
    ElementEvaluator follower(graph);
    Place origin = follower.findOrigin({unwrap(tensor), position});
    follower.checkExactness();
    Node scalar = wrap(origin.tensor);
    if (SymInt length = product(graph.getSizes(scalar)); length != 1)
      scalar = graph.slice(graph.reshape(scalar, {length}), {origin.position}, {1}, {1});
    values.push_back(graph.readInteger(graph.reshape(scalar, {}), range));
  }
  return values;
}

} // namespace rushlight::trace
