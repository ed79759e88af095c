#include "Sums.h"

#include "Mail.h"

#include "mlir/IR/IRMapping.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// With only two addends it is cheaper to swap them whole, in one exchange.
static constexpr int minRemoteAddends = 3;

static bool isAddition(Operation *op) {
  auto map = llvm::dyn_cast_if_present<MapOp>(op);
  return map && map.getKind() == MapKind::Add;
}

/// Whether `op` is an addition, or the cast that rounds one to half precision.
static bool endsSum(Operation *op) {
  auto cast = llvm::dyn_cast_if_present<CastOp>(op);
  return isAddition(op) ||
         (cast && isHalf(cast.getType().getDType()) && isAddition(cast.getInput().getDefiningOp()));
}

/// A widening cast counts as a step of the sum, so that its addend is sent in the narrower dtype.
static bool widens(Operation *op) {
  auto cast = llvm::dyn_cast_if_present<CastOp>(op);
  return cast && getByteSize(cast.getType().getDType()) >
                     getByteSize(getTensorType(cast.getInput()).getDType());
}

std::optional<Sum> Sum::find(Operation *op, int rankCount) {
  if (!endsSum(op))
    return std::nullopt;
  RankSet homes = getHomes(op->getResult(0), rankCount);
  Sum sum{.steps = {op}, .members = RankSet(rankCount)};
  for (size_t next = 0; next < sum.steps.size(); ++next)
    for (Value operand : sum.steps[next]->getOperands()) {
      Operation *source = operand.getDefiningOp();
      if ((endsSum(source) || widens(source)) && operand.hasOneUse() &&
          getHomes(operand, rankCount) == homes)
        sum.steps.push_back(source);
      else
        sum.addends.insert(operand);
    }
  llvm::sort(sum.steps, [](Operation *lhs, Operation *rhs) { return lhs->isBeforeInBlock(rhs); });

  int placedCount = 0;
  bool needsMessages = false;
  for (Value addend : sum.addends) {
    RankSet own = getHomes(addend, rankCount);
    needsMessages |= homes.test(own);
    if (own.count() == 1) {
      sum.members |= own;
      ++placedCount;
    }
  }
  if (!needsMessages || placedCount < minRemoteAddends || sum.members.count() < 2)
    return std::nullopt;
  return sum;
}

Value Sum::emit(mlir::OpBuilder &builder, int rank, const RankSet &needing, int64_t number) const {
  Operation *last = steps.back();
  mlir::Location location = last->getLoc();
  TensorType type = getTensorType(last->getResult(0));
  SymInt elements = type.getElementCount(), share = ceilDiv(elements, members.count());
  struct Stretch {
    int member;
    SymInt start, count;
  };
  llvm::SmallVector<Stretch> stretches;
  for (auto [index, member] : llvm::enumerate(members.set_bits())) {
    SymInt start = min(share * index, elements);
    stretches.push_back({int(member), start, min(share * (index + 1), elements) - start});
  }
  const auto *own = llvm::find_if(stretches, [&](auto &each) { return each.member == rank; });

  Mail scattered;
  mlir::IRMapping parts;
  llvm::SmallVector<Value> received;
  for (Value addend : addends) {
    TensorType whole = getTensorType(addend);
    RankSet homes = getHomes(addend, members.size());
    for (auto [member, start, count] : stretches) {
      int source = findSource(homes, member);
      if (source == rank && member == rank) {
        Value flat = ReshapeOp::create(builder, location, whole.with(elements), addend);
        parts.map(addend, SliceOp::create(builder, location, whole.with(count), flat, Shape{start},
                                          Shape{1}));
      } else if (source == rank) {
        scattered.send(addend, member, start, count);
      } else if (member == rank) {
        scattered.receive(scattered.expect(whole.with(count)), source, 0, count);
        received.push_back(addend);
      }
    }
  }
  if (ExchangeOp exchange = scattered.post(builder, location, number))
    parts.map(received, exchange.getResults());

  Mail gathered;
  if (members[rank]) {
    for (Operation *step : steps) {
      Value part = builder.clone(*step, parts)->getResult(0);
      part.setType(getTensorType(part).with(own->count));
    }
    for (int peer : needing.set_bits())
      gathered.send(parts.lookup(last->getResult(0)), peer, 0, own->count);
  }
  if (needing[rank]) {
    int64_t result = gathered.expect(type);
    for (auto [member, start, count] : stretches)
      gathered.receive(result, member, start, count);
  }
  ExchangeOp exchange = gathered.post(builder, location, number + 1);
  return needing[rank] ? exchange.getResult(0) : Value();
}
