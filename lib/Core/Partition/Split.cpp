/// Leaves one rank's part of a program whose ops have homes.
///
/// Every rank works out the whole schedule, and keeps its side of each exchange. As all go through
/// the exchanges in one order, and none waits for a message before it has posted its own, they
/// cannot deadlock.
#include "Mail.h"
#include "Sums.h"
#include "Transforms/UniqueOps.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

namespace {
class Splitter {
public:
  Splitter(FuncOp function, const Placement &placement, int64_t &exchangeCount)
      : function(function), builder(function.getContext()), rank(placement.rank),
        all(placement.rankCount, true),
        receivers(placement.sharesResults || isBody(function) ? all : RankSet(all.size()).set(0)),
        exchangeCount(exchangeCount) {}

  void run() {
    mlir::Block &body = function.front();
    for (Operation &op : llvm::reverse(body))
      noteNeeds(&op);
    for (Value argument : body.getArguments())
      noteReady(argument);
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(body)))
      keepOwnPart(op);
    if (!receivers[rank])
      dropResults();
    dropDeadOps(body);
    for (Operation &op : body)
      op.removeDiscardableAttr(homesAttrName);
    requireLocalStates();
  }

private:
  RankSet &getNeeds(Value value) { return needs.try_emplace(value, all.size()).first->second; }
  RankSet getHomes(Value value) const { return core::getHomes(value, all.size()); }

  /// The ranks that must compute a value, so that every rank that needs it can get it.
  RankSet findSources(Value value) {
    RankSet homes = getHomes(value), sources(all.size());
    for (int wanting : getNeeds(value).set_bits())
      sources.set(findSource(homes, wanting));
    return sources;
  }

  RankSet findRunners(Operation *op) {
    if (mlir::isa<mlir::func::ReturnOp>(op))
      return receivers;
    if (auto overwrite = mlir::dyn_cast<OverwriteOp>(op))
      return getHomes(overwrite.getTarget());
    if (op->getNumResults() != 1 || isControl(op))
      return all;
    RankSet sources = findSources(op->getResult(0));
    if (sources.none() && isRequired(op))
      sources.set(getHomes(op->getResult(0)).find_first());
    return sources;
  }

  void noteNeeds(Operation *op) {
    RankSet ranks = runners[op] = findRunners(op);
    if (ranks.none())
      return;
    std::optional<Sum> sum = Sum::find(op, all.size());
    if (!sum) {
      for (Value operand : op->getOperands())
        getNeeds(operand) |= ranks;
      return;
    }
    for (Value addend : sum->addends)
      for (RankSet homes = getHomes(addend); int member : sum->members.set_bits())
        getNeeds(addend).set(findSource(homes, member));
    sums[op] = std::move(*sum);
  }

  void noteReady(Value value) {
    if (getNeeds(value).test(getHomes(value)))
      unsent.insert(value);
  }

  /// Sends every value that is ready, since one exchange of many messages costs less than several.
  void sendAll(Operation *before) {
    Mail mail;
    llvm::SmallVector<Value> received;
    for (Value value : unsent) {
      TensorType type = getTensorType(value);
      RankSet homes = getHomes(value);
      for (int wanting : getNeeds(value).set_bits()) {
        int source = findSource(homes, wanting);
        if (source == rank && wanting != rank) {
          mail.send(value, wanting, 0, type.getElementCount());
        } else if (source != rank && wanting == rank) {
          mail.receive(mail.expect(type), source, 0, type.getElementCount());
          received.push_back(value);
        }
      }
    }
    unsent.clear();
    if (ExchangeOp exchange = mail.post(builder, before->getLoc(), exchangeCount++))
      for (auto [value, copy] : llvm::zip(received, exchange.getResults()))
        copies[value] = copy;
  }

  void keepOwnPart(Operation *op) {
    builder.setInsertionPoint(op);
    if (auto sum = sums.find(op); sum != sums.end()) {
      // Its addends may be earlier sums, which are now the results of exchanges.
      Operation *previous = op->getPrevNode();
      Value total = sum->second.emit(builder, rank, getNeeds(op->getResult(0)), exchangeCount);
      for (Operation *added = op->getPrevNode(); added != previous; added = added->getPrevNode())
        useCopies(added);
      copies[op->getResult(0)] = total;
      exchangeCount += 2; // A sum takes two exchanges.
      return;
    }
    RankSet ranks = runners[op];
    if (llvm::any_of(op->getOperands(), [&](Value operand) {
          return unsent.contains(operand) && ranks.test(getHomes(operand));
        }))
      sendAll(op);
    llvm::for_each(op->getResults(), [&](Value result) { noteReady(result); });
    if (ranks[rank])
      useCopies(op);
    else if (auto overwrite = mlir::dyn_cast<OverwriteOp>(op))
      leaveToHolder(overwrite);
    else
      op->removeDiscardableAttr(requiredAttrName);
  }

  void useCopies(Operation *op) {
    for (mlir::OpOperand &operand : op->getOpOperands())
      if (Value copy = copies.lookup(operand.get()))
        operand.set(copy);
  }

  /// Drops a write to what another rank holds. An argument is still marked as written, so that the
  /// signature is the same on all ranks.
  void leaveToHolder(OverwriteOp overwrite) {
    if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(overwrite.getTarget()))
      function.setArgAttr(argument.getArgNumber(), writtenAttrName, builder.getUnitAttr());
    overwrite.erase();
  }

  void dropResults() {
    function.front().getTerminator()->setOperands({});
    function.setFunctionType(builder.getFunctionType(function.getArgumentTypes(), {}));
    function->removeAttr(resultKindsAttrName);
  }

  /// Ranks exchange no messages while they load, so each must compute its states' first values
  /// alone.
  void requireLocalStates() {
    llvm::DenseSet<Value> fromAfar;
    auto isFromAfar = [&](Value value) { return fromAfar.contains(value); };
    for (Operation &op : function.front()) {
      if (!mlir::isa<ExchangeOp>(op) && llvm::none_of(op.getOperands(), isFromAfar))
        continue;
      if (auto state = mlir::dyn_cast<StateOp>(op))
        fail("the first value of '{}' depends on weights of several ranks, which is not supported",
             state.getName().str());
      fromAfar.insert_range(op.getResults());
    }
  }

  FuncOp function;
  mlir::OpBuilder builder;
  int rank;
  RankSet all;
  /// The ranks that get the results.
  RankSet receivers;
  int64_t &exchangeCount;
  llvm::DenseMap<Value, RankSet> needs;
  llvm::DenseMap<Operation *, RankSet> runners;
  llvm::DenseMap<Operation *, Sum> sums;
  /// The values computed so far that have yet to be sent to a rank that needs them.
  llvm::SetVector<Value> unsent;
  /// This rank's copy of each value that it has received.
  llvm::DenseMap<Value, Value> copies;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createSplitPass(const Placement &placement) {
  return makePass("rushlight-split", "Keep one rank's ops, and exchange what crosses ranks",
                  [=](mlir::ModuleOp module) {
                    int64_t exchangeCount = 0;
                    if (module->hasAttr(rankCountAttrName))
                      for (FuncOp function : module.getOps<FuncOp>())
                        Splitter(function, placement, exchangeCount).run();
                  });
}
