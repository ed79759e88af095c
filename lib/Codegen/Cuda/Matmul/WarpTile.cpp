#include "WarpTile.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

WarpTile::WarpTile(CudaEmitter &emitter, const TileSchedule &schedule)
    : emitter(emitter), schedule(schedule) {
  int64_t across = schedule.columns / schedule.warpColumns,
          down = schedule.rows / schedule.warpRows;
  firstRow = emitter.let(floorDiv(emitter.warp, across), down - 1) * schedule.warpRows;
  firstColumn = emitter.let(floorMod(emitter.warp, across), across - 1) * schedule.warpColumns;
}

namespace {
/// The sums are fragments, in row-major order.
class MmaTile final : public WarpTile {
public:
  MmaTile(CudaEmitter &emitter, const TileSchedule &schedule) : WarpTile(emitter, schedule) {}

  int64_t getPieceBytes(const TileSchedule::Operand &operand) const override {
    return getFragmentPieceBytes(operand.dtype, operand.direction);
  }

  std::vector<std::pair<SymInt, SymInt>> locateSums() const override {
    SymInt group = emitter.let(floorDiv(emitter.laneInWarp, 4), 7);
    SymInt pair = emitter.let(floorMod(emitter.laneInWarp, 4), 3);
    std::vector<std::pair<SymInt, SymInt>> places;
    for (int64_t row = 0; row < schedule.warpRows; row += fragmentRows)
      for (int64_t column = 0; column < schedule.warpColumns; column += fragmentColumns)
        for (int64_t sum = 0; sum < fragmentSums; ++sum)
          places.emplace_back(firstRow + row + group + sum / 2 * 8,
                              firstColumn + column + pair * 2 + sum % 2);
    return places;
  }

  Values multiply(const SharedTile &left, const SharedTile &right, Values sums) const override {
    for (int64_t depth = 0; depth < schedule.depth;
         depth += fragmentDepthBytes / getByteSize(left.dtype)) {
      llvm::SmallVector<Values> lefts, rights;
      for (int64_t row = 0; row < schedule.warpRows; row += fragmentRows)
        lefts.push_back(
            loadLeftFragment(emitter, left, schedule.left.direction, firstRow + row, depth));
      for (int64_t column = 0; column < schedule.warpColumns; column += 2 * fragmentColumns)
        llvm::append_range(rights, loadRightFragments(emitter, right, schedule.right.direction,
                                                      firstColumn + column, depth,
                                                      /*rounds=*/!schedule.splitsRight));
      if (schedule.splitsRight) {
        llvm::SmallVector<Values> rests;
        for (Values &fragment : rights) {
          std::array<Values, 2> parts = splitFragment(emitter, fragment);
          fragment = parts[0];
          rests.push_back(parts[1]);
        }
        addProducts(lefts, rests, sums);
      }
      addProducts(lefts, rights, sums);
    }
    return sums;
  }

private:
  static constexpr int64_t fragmentSums = 4;

  void addProducts(llvm::ArrayRef<Values> lefts, llvm::ArrayRef<Values> rights,
                   Values &sums) const {
    Value *own = sums.begin();
    for (const Values &left : lefts)
      for (const Values &right : rights)
        own = llvm::copy(multiplyFragments(emitter, schedule.left.dtype, left, schedule.right.dtype,
                                           right, llvm::ArrayRef(own, fragmentSums)),
                         own);
  }
};

/// The lanes form a grid of 4 by 8, and each has the products of its rows and its columns.
class FmaTile final : public WarpTile {
public:
  FmaTile(CudaEmitter &emitter, const TileSchedule &schedule)
      : WarpTile(emitter, schedule), most(maxAccessBytes / getByteSize(schedule.left.dtype)) {
    constexpr int64_t across = 8, down = warpSize / across;
    rows = deal(schedule.left.direction, firstRow, schedule.warpRows,
                floorDiv(emitter.laneInWarp, across), down);
    columns = deal(schedule.right.direction, firstColumn, schedule.warpColumns,
                   floorMod(emitter.laneInWarp, across), across);
  }

  /// The lanes of a load all read one row of a tile whose depth runs down the columns.
  int64_t getPieceBytes(const TileSchedule::Operand &operand) const override {
    return operand.direction == Depth::AlongRows ? maxAccessBytes : bankLineBytes;
  }

  std::vector<std::pair<SymInt, SymInt>> locateSums() const override {
    std::vector<std::pair<SymInt, SymInt>> places;
    for (SymInt row : rows.indices)
      for (SymInt column : columns.indices)
        places.emplace_back(row, column);
    return places;
  }

  Values multiply(const SharedTile &left, const SharedTile &right, Values sums) const override {
    return emitter.loop(schedule.depth / most, sums, [&](SymInt piece, Values next) {
      llvm::SmallVector<Values> lefts = read(left, rows, piece * most);
      llvm::SmallVector<Values> rights = read(right, columns, piece * most);
      for (int64_t step = 0; step < most; ++step) {
        Value *sum = next.begin();
        for (Value first : lefts[step])
          for (Value second : rights[step]) {
            *sum = emitMultiplyAdd(emitter, left.dtype, first, second, *sum);
            ++sum;
          }
      }
      return next;
    });
  }

private:
  /// A lane's rows or columns, which come in runs of neighbours.
  struct Side {
    Depth direction;
    int64_t run;
    Shape indices = {};
  };

  /// Neighbouring lanes get neighbouring runs, so their loads have no conflict.
  Side deal(Depth direction, SymInt first, int64_t count, SymInt lane, int64_t lanes) const {
    Side side{direction, direction == Depth::AlongRows ? 1 : std::min(most, count / lanes)};
    lane = emitter.let(lane, lanes - 1);
    for (int64_t own = 0; own < count / lanes; ++own)
      side.indices.push_back(first + (own / side.run * lanes + lane) * side.run + own % side.run);
    return side;
  }

  /// For each of `most` steps of the depth, the elements of a side.
  llvm::SmallVector<Values> read(const SharedTile &tile, const Side &side, SymInt depth) const {
    llvm::SmallVector<Values> steps(most);
    for (size_t own = 0; own < side.indices.size(); own += side.run) {
      SymInt index = side.indices[own];
      if (side.direction == Depth::AlongRows) {
        for (auto [step, element] :
             llvm::zip(steps, emitter.unpack(tile.load(emitter, index, depth, most))))
          step.push_back(element);
        continue;
      }
      for (int64_t step = 0; step < most; ++step)
        steps[step].append(emitter.unpack(tile.load(emitter, depth + step, index, side.run)));
    }
    return steps;
  }

  /// The elements of the widest load.
  int64_t most;
  Side rows, columns;
};
} // namespace

std::unique_ptr<WarpTile> WarpTile::create(CudaEmitter &emitter, const TileSchedule &schedule) {
  if (schedule.usesTensorCores)
    return std::make_unique<MmaTile>(emitter, schedule);
  return std::make_unique<FmaTile>(emitter, schedule);
}
