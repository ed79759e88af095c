/// Pins the encoding of plans and the calling convention of kernels to the number of the ABI.
#include "rushlight/Runtime/Abi.h"
#include "../../lib/Formats/PlanBytes.h"
#include "Testing.h"
#include "rushlight/Runtime/Cpu/Kernel.h"

#include <nlohmann/json.hpp>

#include <fstream>

using namespace rushlight;
using namespace rushlight::test;
using nlohmann::json;

/// It runs nothing, but has every field. Fields of one type differ, so that no two can trade places
/// unnoticed.
static Plan makeSamplePlan() {
  SymInt size = SymInt::symbol("size", 2, 100);
  Launch launch = {.kernel = 1,
                   .pointers = {{.buffer = 2, .byteOffset = 3}},
                   .integers = {4},
                   .itemCount = 5,
                   .configuration = {6},
                   .faults = {{.pattern = "fault", .values = {7}}}};
  Exchange exchange = {.parts = {{.peer = 8, .isSent = true, .pointer = {9, 10}, .bytes = 11}}};
  Routine routine = {.registers = {-12},
                     .bufferCount = 13,
                     .code = {{.opcode = Opcode::Launch, .x = 14, .y = 15, .z = 16}},
                     .launches = {launch},
                     .exchanges = {exchange},
                     .messages = {{"check"}},
                     .results = {{.buffer = 18, .dtype = DType::BF16, .sizes = {19}}}};
  InputSpec input = {.kind = ValueKind::Scalar,
                     .dtype = DType::I64,
                     .sizes = {3 * size - 1, floorDiv(size, 7), min(size, 50), max(size, 50),
                               (size >= 50).asInt(), eq(size, 50).asInt()},
                     .value = size,
                     .isWritten = true,
                     .usage = {.indexBound = 20, .fanIn = 21},
                     .holder = 22};
  Signature signature = {.name = "function",
                         .inputs = {input},
                         .results = {ValueKind::Tensor, ValueKind::Scalar, ValueKind::None}};
  WeightSpec weight = {.scope = "scope",
                       .key = "key",
                       .type = {.dtype = DType::I8, .sizes = {23}},
                       .location = "location",
                       .isKept = false,
                       .isSignless = true};
  return {.kernels = {"kernel"},
          .weights = {weight},
          .literals = {makeTensor<char>({DType::U8, {2}}, {'a', 'b'}),
                       makeTensor<char>({DType::U8, {1}}, {'c'})},
          .globalCount = 24,
          .hasState = true,
          .randomState = 25,
          .seedsItself = false,
          .deviceCount = 26,
          .rankCount = 27,
          .functions = {{.signature = signature, .routine = routine}}};
}

static json describeAbi() {
  using enum Opcode;
  auto [structure, literals] = encodePlan(makeSamplePlan());
  json opcodes = {Add,    Multiply, FloorDivide, Min,         Max,     AtLeast,
                  Equal,  Read,     Check,       Allocate,    Arena,   Input,
                  Weight, Literal,  LoadGlobal,  StoreGlobal, Release, Launch,
                  Move,   Jump,     JumpUnless,  Exchange};
  KernelNotes notes;
  return {{"plan", json::from_cbor(structure)},
          {"literals", literals},
          {"opcodes", opcodes},
          {"opcode_count", opcodeCount},
          {"buffer_alignment", bufferAlignment},
          {"cpu_kernel_type", typeid(Kernel).name()},
          {"cpu_configuration",
           {{"cycles", CpuConfiguration::Cycles},
            {"setup_cycles", CpuConfiguration::SetupCycles},
            {"scratch_bytes", CpuConfiguration::ScratchBytes},
            {"size", CpuConfiguration::Size}}},
          {"cpu_note_offsets",
           {{"fault", offsetof(KernelNotes, fault)},
            {"fault_value", offsetof(KernelNotes, faultValue)},
            {"kept_block", offsetof(KernelNotes, keptBlock)}}},
          {"cpu_notes_at_start", [&] {
             // This stops compiling when the notes get another field.
             auto [fault, faultValue, keptBlock] = notes;
             return json{fault, faultValue, keptBlock};
           }()}};
}

TEST(Abi, IsAsPinnedForItsNumber) {
  std::ifstream pinned(format("{}/abi{}.json", FROZEN_FOLDER, abiVersion));
  json actual = describeAbi();
  ASSERT_TRUE(pinned) << "this ABI is not pinned yet; it is\n" << actual.dump();
  EXPECT_EQ(json::diff(json::parse(pinned), actual).dump(), "[]")
      << "deployed files would break; raise abiVersion, as docs/rush-files.md describes";
}

TEST(PlanBytes, ReadsBackWhatItWrites) {
  EncodedPlan first = encodePlan(makeSamplePlan());
  EncodedPlan second = encodePlan(decodePlan(first.structure, first.literals));
  EXPECT_EQ(second.structure, first.structure);
  EXPECT_EQ(second.literals, first.literals);
}

TEST(PlanBytes, RefusesWhatIsNoPlan) {
  EncodedPlan plan = encodePlan(makeSamplePlan());
  for (size_t length = 0; length < plan.structure.size(); ++length)
    EXPECT_ERROR(decodePlan(plan.structure.substr(0, length), plan.literals), "end of input");
  EXPECT_ERROR(decodePlan(plan.structure + "x", plan.literals), "expected end of input");
  EXPECT_ERROR(decodePlan(plan.structure, "ab"), "end too early");
  EXPECT_ERROR(decodePlan(plan.structure, "abcd"), "1 stray byte");

  auto decodeWith = [&](const char *place, const json &value) {
    json changed = json::from_cbor(plan.structure);
    changed.at(json::json_pointer(place)) = value;
    std::string structure;
    json::to_cbor(changed, structure);
    decodePlan(structure, plan.literals);
  };
  EXPECT_ERROR(decodeWith("/1/0", {"scope", "key"}), "a WeightSpec has 2 fields, not 7");
  EXPECT_ERROR(decodeWith("/1/0/2/0", "f7"), "the dtype 'f7' is unknown");
  EXPECT_ERROR(decodeWith("/10/0/1/2/0/0", opcodeCount), "is unknown");
  EXPECT_ERROR(decodeWith("/3", "many"), "must be number");
}
