/// The output of the compiler: machine code for the kernels, and bytecode that launches them. It is
/// part of the ABI; see Abi.h before changing it.
#pragma once

#include "rushlight/Runtime/Signature.h"

namespace rushlight {

/// An index into a routine's integer registers, or into its buffers.
using Register = int32_t;
using BufferId = int32_t;

/// Text in which each `{}` stands for the value of a register.
struct Message {
  std::string pattern;
  std::vector<Register> values;
};

struct Launch {
  struct Pointer {
    BufferId buffer;
    Register byteOffset;
  };

  int32_t kernel;
  /// The kernel's arguments: these pointers, then these registers.
  std::vector<Pointer> pointers;
  std::vector<Register> integers;
  /// How many independent work items there are. With none, the launch is skipped.
  Register itemCount;
  /// What else the device needs to start the kernel. Only it and its back end know the meaning.
  std::vector<Register> configuration;
  /// One for each fault that the kernel can report. The last `{}` is the offending value.
  std::vector<Message> faults;
};

/// Messages that are all under way at once. A rank may also send to itself.
struct Exchange {
  struct Part {
    int32_t peer;
    bool isSent;
    Launch::Pointer pointer;
    Register bytes;
  };

  std::vector<Part> parts;
};

/// In the comments, `r` are the registers and `b` the buffers of the routine.
enum class Opcode : uint8_t {
  Add,         // r[x] = r[y] + r[z]
  Multiply,    // r[x] = r[y] * r[z]
  FloorDivide, // r[x] = floorDivide(r[y], r[z])
  Min,         // r[x] = min(r[y], r[z])
  Max,         // r[x] = max(r[y], r[z])
  AtLeast,     // r[x] = r[y] >= r[z]
  Equal,       // r[x] = r[y] == r[z]
  Read,        // r[x] = the i64 that lies r[z] bytes into b[y]
  Check,       // unless r[x], fail with messages[y]
  Allocate,    // b[x] = r[y] new bytes
  Arena,       // b[x] = r[y] bytes that the call has to itself
  Input,       // b[x] = input y
  Weight,      // b[x] = weights[y], where z gives its `isKept`
  Literal,     // b[x] = literals[y]
  LoadGlobal,  // b[x] = global y
  StoreGlobal, // global y = b[x]
  Release,     // drop b[x]
  Launch,      // run launches[x]
  Move,        // b[x] = b[y], and drop b[y]
  Jump,        // go on at code[x]
  JumpUnless,  // unless r[y], go on at code[x]
  Exchange,    // run exchanges[x]
};
constexpr int opcodeCount = int(Opcode::Exchange) + 1;

struct Instruction {
  Opcode opcode;
  int32_t x = 0, y = 0, z = 0;
};

struct Routine {
  struct Result {
    BufferId buffer;
    DType dtype;
    std::vector<Register> sizes;
  };

  /// The registers' values on entry. The first ones are replaced by the signature's symbols.
  std::vector<int64_t> registers;
  int32_t bufferCount = 0;
  std::vector<Instruction> code;
  std::vector<Launch> launches;
  std::vector<Exchange> exchanges;
  std::vector<Message> messages;
  /// The results that are not None.
  std::vector<Result> results;
};

struct Function {
  Signature signature;
  Routine routine;
};

/// The kind, dtype and sizes of each result. A size that data decides has a symbol named `?N`.
std::vector<InputSpec> describeResults(const Function &function);

struct Plan {
  /// The symbols of the distinct kernels in the machine code.
  std::vector<std::string> kernels;
  /// Only the weights that some result depends on.
  std::vector<WeightSpec> weights;
  std::vector<HostTensor> literals;
  int32_t globalCount = 0;
  /// Whether calls write to globals, and so must run one at a time.
  bool hasState = false;
  /// The global that holds the state of the random ops, which is one i64, or -1 if there are none.
  int32_t randomState = -1;
  /// Whether the program sets that state, with `aten.manual_seed`.
  bool seedsItself = false;
  /// How many devices a sharded program names, and the ranks among which they are split.
  int32_t deviceCount = 0, rankCount = 1;
  /// Runs once, and leaves what the functions share in globals.
  Routine load;
  std::vector<Function> functions;
};

struct CompiledProgram {
  Plan plan;
  /// What `Device::loadCode` takes: for the CPU, an ELF shared library.
  std::string machineCode;
};

/// A listing of the plan for people.
std::string toString(const Plan &plan);

} // namespace rushlight
