#include "rushlight/Formats/TensorFile.h"

#include "Scratch.h"
#include "Testing.h"

using namespace rushlight;
using namespace rushlight::test;
using namespace std::string_literals;
using U64 = uint64_t;

static std::string withLength(const std::string &text) { return pack(U64(text.size())) + text; }

static std::string makeNpy(const std::string &dict, const std::string &data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' +
         (version == 1 ? pack(uint16_t(dict.size())) : pack(uint32_t(dict.size()))) + dict + data;
}

/// A header with one entry, of a kind whose own fields are `fields`.
static std::string makeIrpa(const std::string &key, uint32_t kind, const std::string &fields,
                            const std::string &data, bool hasNext = false) {
  U64 entryBytes = 60 + fields.size(), names = 88 + entryBytes, storage = names + key.size();
  U64 zero = 0, next = hasNext ? storage + data.size() : 0;
  return "IRPA" + pack(0, U64(88), next, zero, U64(1), U64(88), entryBytes) +
         pack(names, U64(key.size()), storage, U64(data.size())) +
         pack(entryBytes, kind, zero, zero, U64(key.size()), zero, zero, zero) + fields + key +
         data;
}

static std::string makeIrpa(const std::string &key, const std::string &data, bool hasNext = false) {
  return makeIrpa(key, 2, pack(U64(0), U64(data.size())), data, hasNext);
}

/// A tensor `w` of 2 rows, after a property that is an array of strings.
static std::string makeGguf(uint32_t ggmlType, U64 columns, const std::string &data) {
  std::string header = "GGUF" + pack(3, U64(1), U64(1)) + withLength("tokens") +
                       pack(9, 8, U64(2)) + withLength("a") + withLength("bc") + withLength("w") +
                       pack(2, columns, U64(2), ggmlType, U64(0));
  header.resize((header.size() + 31) / 32 * 32);
  return header + data;
}

namespace {
class TensorFile : public Scratch {
protected:
  static std::vector<StoredTensor> parse(const std::string &bytes) {
    std::filesystem::remove("file");
    return readTensorFile(InputFile(writeFile("file", bytes)));
  }
};
} // namespace

TEST_F(TensorFile, SafetensorsSurviveARoundTrip) {
  OutputFiles files;
  writeSafetensors(files.create("a"), {{"a", makeTensor<int8_t>({DType::I8, {3}}, {1, 2, 3})},
                                       {"b", makeTensor<double>({DType::F64}, {0.5})},
                                       {"c", HostTensor::allocate({DType::BF16, {0, 2}})}});
  files.commit();
  std::vector<StoredTensor> tensors = readTensorFile(InputFile("a"));
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(toVector<int8_t>(tensors[0].load()), (std::vector<int8_t>{1, 2, 3}));
  EXPECT_EQ(toVector<double>(tensors[1].load()), std::vector{0.5});
  EXPECT_EQ(toString(tensors[2].load().type), "bf16[0, 2]");
}

TEST_F(TensorFile, LoadedTensorsAreAlignedAndPrivate) {
  for (size_t headerBytes : {200, 201}) {
    std::string header = R"({"__metadata__": {"format": "pt"},
        "w": {"dtype": "F32", "shape": [100000], "data_offsets": [0, 400000]}})";
    header.resize(headerBytes, ' ');
    std::string bytes = withLength(header) + pack(1.5f) + std::string(399996, 0);
    StoredTensor stored = parse(bytes).at(0);
    HostTensor written = stored.load();
    EXPECT_EQ(uintptr_t(written.data.get()) % sizeof(float), 0);
    *written.getElements<float>() = 2;
    EXPECT_EQ(*stored.load().getElements<float>(), 1.5f);
    EXPECT_EQ(readFile("file"), bytes);
  }
}

TEST_F(TensorFile, BoolsBecomeZeroOrOne) {
  std::string header = R"({"m": {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]}})";
  EXPECT_EQ(toVector<uint8_t>(parse(withLength(header) + "\0\2\xff"s).at(0).load()),
            (std::vector<uint8_t>{0, 1, 1}));
}

TEST_F(TensorFile, CorruptSafetensorsAreErrors) {
  auto load = [](std::string_view dtype, std::string_view shape, std::string_view offsets) {
    std::string header =
        format(R"({{"w": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}}}})", dtype, shape,
               offsets);
    return parse(withLength(header) + "1234").at(0).load();
  };
  EXPECT_ERROR(load("F32", "2", "0, 8"), "cut off");
  EXPECT_ERROR(load("F32", "2", "0, 4"), "is f32[2] but has 4 bytes");
  EXPECT_ERROR(load("F32", "1", "18446744073709551611, 18446744073709551615"), "cut off");
  EXPECT_ERROR(load("F32", "4294967296, 4294967296", "0, 0"), "more than");
  EXPECT_ERROR(load("F32", "-1", "0, 4"), "impossible");
  EXPECT_ERROR(load("F6_E2M3", "4", "0, 4"), "unsupported dtype F6_E2M3");
  EXPECT_ERROR(parse(withLength("{oops")), "header is corrupt");
}

TEST_F(TensorFile, AnIndexBringsInItsShards) {
  OutputFiles files;
  for (std::string key : {"a", "b"})
    writeSafetensors(files.create(key + ".st"), {{key, makeTensor<float>({DType::F32}, {1})}});
  files.commit();
  EXPECT_EQ(parse(R"({"weight_map": {"a": "a.st", "b": "b.st"}})").at(1).key, "b");
  EXPECT_ERROR(parse(R"({"weight_map": {"a": "gone.st"}})"), "cannot read gone.st");
  EXPECT_ERROR(parse(R"({"layers": 2})"), "not a safetensors index");
}

TEST_F(TensorFile, NpyRecordsComeInAnyOrderAndVersion) {
  std::vector<StoredTensor> records =
      parse(makeNpy("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }",
                    "\0\1\0\4\0\2\0\5\0\3\0\6"s) +
            makeNpy("{'shape': (), 'descr': '<f4', 'fortran_order': False}", pack(2.5f), 3));
  EXPECT_EQ(toVector<int16_t>(records.at(0).load()), (std::vector<int16_t>{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(toVector<float>(records.at(1).load()), std::vector{2.5f});
  EXPECT_ERROR(
      parse(makeNpy("{'descr': '|O', 'fortran_order': False, 'shape': ()}", "x")).at(0).load(),
      "pickled");
}

TEST_F(TensorFile, IrpaHasSplatsAndChainedHeaders) {
  std::string splat = pack(U64(12), 7, 0, U64(0), uint8_t(4));
  std::vector<StoredTensor> tensors =
      parse(makeIrpa("data", pack(1, 2), /*hasNext=*/true) + makeIrpa("splat", 1, splat, ""));
  EXPECT_EQ(toVector<int>(tensors.at(0).load({DType::I32, {2}})), (std::vector{1, 2}));
  EXPECT_EQ(toVector<int>(tensors.at(1).load({DType::I32, {3}})), (std::vector{7, 7, 7}));
  EXPECT_ERROR(tensors.at(0).load({DType::I32, {3}}), "has 8 bytes, not 12");
}

TEST_F(TensorFile, AShardedIrpaBringsInItsRanks) {
  writeFile("x.rank1.irpa", makeIrpa("w.shard.1", "data"));
  InputFile main(writeFile("x.irpa", makeIrpa("__SHARK_SHARD_RANKS__", "[0, 1]")));
  EXPECT_EQ(readTensorFile(main).back().key, "w.shard.1");
}

TEST_F(TensorFile, GgufHasPlainTensorsAndQ8Parts) {
  HostTensor plain = parse(makeGguf(0, 1, pack(1.f, 2.f))).at(0).load({DType::F32, {2, 1}});
  EXPECT_EQ(toVector<float>(plain), (std::vector{1.f, 2.f}));

  std::string first(32, 'a'), second(32, 'b');
  std::vector<StoredTensor> parts = parse(makeGguf(8, 32, "12" + first + "34" + second));
  EXPECT_EQ(parts.at(0).key, "w:d");
  EXPECT_EQ(std::string(parts[0].load({DType::F16, {2, 1, 1}}).getElements<char>(), 4), "1234");
  EXPECT_EQ(std::string(parts.at(1).load({DType::I8, {2, 1, 32}}).getElements<char>(), 64),
            first + second);
  EXPECT_EQ(parts.at(2).type, (HostType{DType::U8, {2, 34}}));
  EXPECT_ERROR(parse(makeGguf(99, 256, "")).at(0).load(), "unknown ggml type 99");
}

TEST_F(TensorFile, TheQ4PartsOfGgufHaveNeighboursInAByte) {
  // The codes count from 0 to 15, and then down again.
  std::string stored, paired = "\x10\x32\x54\x76\x98\xba\xdc\xfe\xef\xcd\xab\x89\x67\x45\x23\x01";
  for (int code = 0; code < 16; ++code)
    stored.push_back(char(code | (15 - code) << 4));
  std::vector<StoredTensor> parts = parse(makeGguf(3, 32, "12ab" + stored + "34cd" + stored));
  EXPECT_EQ(std::string(parts.at(0).load({DType::F16, {2, 1, 1}}).getElements<char>(), 4), "1234");
  EXPECT_EQ(parts.at(1).key, "w:m");
  EXPECT_EQ(std::string(parts[1].load({DType::F16, {2, 1, 1}}).getElements<char>(), 4), "abcd");
  EXPECT_EQ(std::string(parts.at(2).load({DType::U8, {2, 1, 16}}).getElements<char>(), 32),
            paired + paired);
}

TEST_F(TensorFile, DamageIsNeverWorseThanAnError) {
  for (const std::string &whole :
       {makeGguf(0, 1, pack(1.f, 2.f)), makeIrpa("w", "data"),
        makeNpy("{'descr': '<f4', 'fortran_order': True, 'shape': (1,), }", "data"),
        withLength(R"({"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}})") + "data"})
    for (size_t at = 0; at < whole.size(); ++at) {
      EXPECT_ERROR(parse(whole.substr(0, at)), "file: ");
      std::string damaged = whole;
      damaged[at] = '\xff';
      try {
        for (const StoredTensor &tensor : parse(damaged))
          tensor.load(tensor.type.value_or(HostType{DType::F32}));
      } catch (const Error &error) {
        EXPECT_TRUE(std::string(error.what()).starts_with("file: ")) << error.what();
      }
    }
}
