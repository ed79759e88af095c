#include "Ptx/Flow.h"

#include <algorithm>

using namespace gpusim;

static bool leaves(const Statement &statement) {
  std::string_view name = statement.getName();
  return name == "bra" || name == "brx" || name == "ret" || name == "exit" || name == "trap";
}

static std::vector<BasicBlock> splitBlocks(const std::vector<Statement> &statements) {
  std::vector<bool> isStart(statements.size() + 1);
  for (size_t index = 0; index < statements.size(); ++index) {
    for (size_t target : statements[index].targets)
      isStart[target] = true;
    if (leaves(statements[index]) || statements[index].getName() == "call")
      isStart[index + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  for (size_t begin = 0, end = 1; end <= statements.size(); ++end) {
    if (!isStart[end])
      continue;
    const Statement &last = statements[end - 1];
    blocks.push_back({begin, end, last.guard || !leaves(last)});
    begin = end;
  }
  return blocks;
}

namespace {

/// Bourdoncle's weak topological order.
struct BlockSorter {
  static constexpr size_t unvisited = 0, placed = SIZE_MAX;

  /// Returns the lowest number of a block on the stack that this one leads to.
  size_t visit(size_t block) {
    stack.push_back(block);
    size_t own = numbers[block] = ++count, head = placed;
    for (size_t next : successors[block])
      head = std::min(head, numbers[next] == unvisited ? visit(next) : numbers[next]);
    if (head < own)
      return head;
    numbers[block] = placed;
    for (; stack.back() != block; stack.pop_back())
      numbers[stack.back()] = unvisited;
    stack.pop_back();
    // If it heads a loop, the rest of that is sorted again without it.
    for (size_t next : successors[block])
      if (numbers[next] == unvisited)
        visit(next);
    reversed.push_back(block);
    return placed;
  }

  std::vector<std::vector<size_t>> successors;
  std::vector<size_t> numbers, stack, reversed;
  size_t count = 0;
};

struct Lifetime {
  size_t first = unusedRegister, last = 0;
  /// Whether it is written and then read within one block.
  bool isBrief = false;
};

} // namespace

std::vector<BasicBlock> gpusim::orderBlocks(const Body &body) {
  std::vector<BasicBlock> blocks = splitBlocks(body.statements);
  BlockSorter sorter;
  sorter.numbers.resize(blocks.size());
  for (size_t index = 0; index < blocks.size(); ++index) {
    std::vector<size_t> &successors = sorter.successors.emplace_back();
    for (size_t target : body.statements[blocks[index].end - 1].targets)
      successors.push_back(std::ranges::lower_bound(blocks, target, {}, &BasicBlock::begin) -
                           blocks.begin());
    if (blocks[index].fallsThrough)
      successors.push_back(index + 1);
  }
  sorter.visit(0);
  std::vector<BasicBlock> ordered;
  for (size_t index = sorter.reversed.size(); index-- > 0;)
    ordered.push_back(blocks[sorter.reversed[index]]);
  return ordered;
}

template <typename Visit>
static void visitRegisters(const Term &term, const Visit &visit) {
  if (term.kind == Term::Register)
    visit(term.index);
  for (const Term &item : term.items)
    visitRegisters(item, visit);
}

static std::vector<Lifetime> findLifetimes(const Body &body,
                                           const std::vector<BasicBlock> &blocks) {
  std::vector<Lifetime> lifetimes(body.registers.size());
  for (const BasicBlock &block : blocks) {
    for (size_t index = block.begin; index < block.end; ++index) {
      const Statement &statement = body.statements[index];
      auto note = [&](const Term &term, bool isWritten) {
        visitRegisters(term, [&](size_t number) {
          Lifetime &lifetime = lifetimes[number];
          if (lifetime.first == unusedRegister)
            lifetime = {.first = index, .isBrief = isWritten};
          lifetime.last = index;
          lifetime.isBrief &= lifetime.first >= block.begin && lifetime.first < block.end;
        });
      };
      if (statement.guard)
        note(*statement.guard, false);
      for (size_t position = statement.operands.size(); position-- > 0;) {
        const Term &term = statement.operands[position];
        note(term, position == 0 && !term.isAddress && !statement.guard);
      }
    }
  }
  return lifetimes;
}

std::vector<size_t> gpusim::shareRegisters(const Body &body,
                                           const std::vector<BasicBlock> &blocks) {
  std::vector<Lifetime> lifetimes = findLifetimes(body, blocks);
  std::vector<size_t> owners(lifetimes.size(), unusedRegister), brief;
  for (size_t number = 0; number < lifetimes.size(); ++number) {
    if (lifetimes[number].isBrief && body.registers[number] != pred)
      brief.push_back(number);
    else if (lifetimes[number].first != unusedRegister)
      owners[number] = number;
  }
  std::ranges::sort(brief, {}, [&](size_t number) { return lifetimes[number].first; });
  // For narrow and for wide registers, each owner by the last statement that needs its storage.
  std::array<std::multimap<size_t, size_t>, 2> pools;
  for (size_t number : brief) {
    std::multimap<size_t, size_t> &pool = pools[body.registers[number].isWide()];
    owners[number] = number;
    if (auto busy = pool.lower_bound(lifetimes[number].first); busy != pool.begin())
      owners[number] = pool.extract(std::prev(busy)).mapped();
    pool.emplace(lifetimes[number].last, owners[number]);
  }
  return owners;
}
