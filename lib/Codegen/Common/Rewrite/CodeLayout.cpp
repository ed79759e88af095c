#include "CodeLayout.h"

#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/IntegerRange.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;
using Builder = mlir::ImplicitLocOpBuilder;

/// The attribute is a dictionary, as in `{code_bits = 4, least_code = -8, panel = 64}`.
static constexpr llvm::StringLiteral bitsKey = "code_bits", leastKey = "least_code",
                                     widthKey = "panel", tableKey = "table";

static constexpr int64_t indexBits = 4;

CodeLayout CodeLayout::choose(Value codes, int64_t width) {
  Range range = findCodeRange(codes).value();
  int64_t bits = countBits(range);
  llvm::SmallVector<int64_t> table = findLookupTable(findLookup(codes));
  // Seven bits would need three fields, to save an eighth.
  if (table.empty() || bits <= indexBits)
    return {width, bits == 7 ? 8 : bits, range.min};
  table.resize(1 << indexBits, range.min);
  for (int64_t &entry : table)
    entry -= range.min;
  return {width, indexBits, range.min, table};
}

std::optional<CodeLayout> CodeLayout::of(KernelOp kernel) {
  auto entries = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(kernel.getLayoutAttr());
  if (!entries || !entries.contains(bitsKey))
    return std::nullopt;
  auto read = [&](llvm::StringRef key) {
    auto entry = entries.getAs<mlir::IntegerAttr>(key);
    return entry ? entry.getInt() : 0;
  };
  CodeLayout layout{read(widthKey), read(bitsKey), read(leastKey)};
  if (auto table = entries.getAs<mlir::DenseI64ArrayAttr>(tableKey))
    llvm::append_range(layout.table, table.asArrayRef());
  bool fitsTable =
      layout.table.empty() || (layout.bits == indexBits && layout.table.size() == 1 << indexBits);
  if (layout.width <= 0 || layout.bits <= 0 || layout.bits > 8 || !fitsTable)
    fail("the kernel '{}' has a layout that is not one of panels", kernel.getSymName().str());
  return layout;
}

mlir::Attribute CodeLayout::getAttribute(mlir::Builder &builder) const {
  mlir::NamedAttrList entries;
  entries.set(widthKey, builder.getI64IntegerAttr(width));
  entries.set(bitsKey, builder.getI64IntegerAttr(bits));
  entries.set(leastKey, builder.getI64IntegerAttr(least));
  if (!table.empty())
    entries.set(tableKey, builder.getDenseI64ArrayAttr(table));
  return entries.getDictionary(builder.getContext());
}

int64_t CodeLayout::countCodeBits() const {
  return table.empty() ? bits : countBits({0, *llvm::max_element(table)});
}

llvm::SmallVector<CodeLayout::Field, 2> CodeLayout::getFields() const {
  llvm::SmallVector<Field, 2> fields;
  for (int64_t first = 0; first < bits; first += fields.back().bits)
    fields.push_back({int64_t(llvm::bit_floor(uint64_t(bits - first))), first});
  return fields;
}

/// `type` with other sizes after its batch axes.
static TensorType withMatrixSizes(TensorType type, const Shape &sizes) {
  Shape all = type.getSizes().drop_back(2);
  llvm::append_range(all, sizes);
  return type.with(all);
}

static Value crop(Builder &builder, Value padded, TensorType type) {
  return SliceOp::create(builder, type, padded, Shape(type.getRank(), 0), Shape(type.getRank(), 1));
}

Value codegen::viewPanels(Builder &builder, Value panels, int64_t repeats, TensorType type) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(panels).getSizes();
  SymInt rows = sizes.end()[-2], columns = sizes.end()[-3] * sizes.back();
  auto order = llvm::to_vector(llvm::seq<int64_t>(sizes.size()));
  std::swap(order.end()[-3], order.end()[-2]);
  Value view = ReshapeOp::create(builder, withMatrixSizes(type, {rows, 1, columns}),
                                 PermuteOp::create(builder, panels, order));
  view = BroadcastOp::create(builder, withMatrixSizes(type, {rows, repeats, columns}), view);
  view = ReshapeOp::create(builder, withMatrixSizes(type, {rows * repeats, columns}), view);
  return crop(builder, view, type);
}

/// A size, unlike a constant, is part of the kernel, so LLVM can fold it.
static Value makeNumber(Builder &builder, TensorType type, int64_t number) {
  TensorType wide = type.with(DType::I64);
  Value value = ReshapeOp::create(builder, wide.with(Shape(type.getRank(), 1)),
                                  SizeOp::create(builder, wide.with(Shape()), SymInt(number)));
  return castInExpansion(builder, BroadcastOp::create(builder, wide, value), type.getDType());
}

/// Where in its word each element of `type` has this field.
static Value makeShifts(Builder &builder, TensorType type, CodeLayout::Field field) {
  TensorType wide = type.with(DType::I64);
  int64_t quads = 8 / field.bits, wordDepth = quads * CodeLayout::quadDepth;
  SymInt words = ceilDiv(type.getSizes().end()[-2], wordDepth), columns = type.getSizes().back();
  Shape strides(type.getRank() - 2, 0);
  strides.insert(strides.end(), {0, field.bits, 8, 0});
  Value shifts = StridedOp::create(
      builder, withMatrixSizes(wide, {words, quads, CodeLayout::quadDepth, columns}),
      IotaOp::create(builder, wide.with(Shape{32})), SymInt(0), strides);
  shifts = ReshapeOp::create(builder, withMatrixSizes(wide, {words * wordDepth, columns}), shifts);
  return castInExpansion(builder, crop(builder, shifts, wide), type.getDType());
}

static Value apply(Builder &builder, MapKind kind, Value lhs, int64_t number) {
  Value rhs = makeNumber(builder, getTensorType(lhs), number);
  return markRecomputed(MapOp::create(builder, kind, {lhs, rhs}));
}

/// Chooses the word that holds each entry, and then its byte, as a gather would be far slower.
static Value lookUp(Builder &builder, llvm::ArrayRef<int64_t> table, Value indices) {
  Value words;
  for (int64_t first = 0; first < table.size(); first += 4) {
    uint32_t entries = 0;
    for (int64_t byte = 0; byte < 4; ++byte)
      entries |= table[first + byte] << 8 * byte;
    Value word = makeNumber(builder, getTensorType(indices), int32_t(entries));
    words = words ? markRecomputed(
                        MapOp::create(builder, MapKind::Select,
                                      {apply(builder, MapKind::Less, indices, first), words, word}))
                  : word;
  }
  Value shifts = apply(builder, MapKind::ShiftLeft, apply(builder, MapKind::And, indices, 3), 3);
  words = markRecomputed(MapOp::create(builder, MapKind::ShiftRight, {words, shifts}));
  return apply(builder, MapKind::And, words, 0xff);
}

Value CodeLayout::store(Builder &builder, Value codes) const {
  if (!table.empty()) {
    Value indices = CodeLayout{width, bits, 0}.store(builder, findLookup(codes).getIndices()[0]);
    return apply(builder, MapKind::Add, lookUp(builder, table, indices), least);
  }
  TensorType type = getTensorType(codes).with(DType::I32);
  SymInt groups = ceilDiv(type.getSizes().end()[-2], groupDepth);
  SymInt panels = ceilDiv(type.getSizes().back(), width);
  Value words = PackOp::create(builder, withMatrixSizes(type, {panels, groups, bits, width}),
                               castInExpansion(builder, codes, DType::I32), getAttribute(builder));

  auto combine = [&](MapKind kind, Value lhs, Value rhs) {
    return markRecomputed(MapOp::create(builder, kind, {lhs, rhs}));
  };
  Value stored;
  for (Field field : getFields()) {
    Shape starts(type.getRank() + 2, 0);
    starts.end()[-2] = field.first;
    Value own = SliceOp::create(builder, withMatrixSizes(type, {panels, groups, field.bits, width}),
                                words, starts, Shape(starts.size(), 1));
    own = ReshapeOp::create(builder, withMatrixSizes(type, {panels, groups * field.bits, width}),
                            own);
    own = combine(MapKind::ShiftRight, viewPanels(builder, own, groupDepth / field.bits, type),
                  makeShifts(builder, type, field));
    own = apply(builder, MapKind::And, own, (1 << field.bits) - 1);
    stored =
        stored ? combine(MapKind::Or, stored, apply(builder, MapKind::ShiftLeft, own, field.first))
               : own;
  }
  return least == 0 ? stored : apply(builder, MapKind::Add, stored, least);
}
