#include "ValueSyntax.h"

#include "Elements.h"
#include "Scratch.h"
#include "Testing.h"
#include "rushlight/Formats/TensorFile.h"

using namespace rushlight;
using namespace rushlight::tool;

static std::string reprint(const std::vector<std::string> &specs, int64_t maxElements = 100) {
  std::vector<std::string> parts;
  for (const auto &[number, value] : parseValues("--input", specs).byNumber)
    parts.push_back(value.form == Value::Bare ? value.text
                                              : formatTensor(value.tensor, maxElements));
  return join(parts, "; ");
}

static HostTensor parseTensor(const std::string &spec) {
  return parseValues("--input", {spec}).byNumber.at(0).tensor;
}

namespace {
class ValueSyntax : public test::Scratch {};
} // namespace

TEST_F(ValueSyntax, InlineTensors) {
  for (const char *spec : {"2x2xi32=1 2 3 4", "2x2xsi32=1,2,3,4", "2x2xi32=[[1 2][3 +4]]"})
    EXPECT_EQ(reprint({spec}), "2x2xi32=[1 2][3 4]");
  EXPECT_EQ(reprint({"3xf16=+1.5", "&2xbf16", "f64=1e-7"}),
            "3xf16=1.5 1.5 1.5; 2xbf16=0 0; f64=1E-07");
  EXPECT_EQ(reprint({"3xf32=nan -inf INF"}), "3xf32=NAN -INF INF");
  EXPECT_EQ(reprint({"2xi8=250 0xFF", "ui8=255", "2xi1=true 0"}), "2xi8=-6 -1; ui8=255; 2xi1=1 0");
  EXPECT_EQ(reprint({"i64=-9223372036854775808"}), "i64=-9223372036854775808");
  EXPECT_EQ(reprint({"2xcf64=(1,2)"}), "2xcf64=(1,2) (1,2)");
  EXPECT_EQ(reprint({"0xf32", "0xf3", "-3.5"}), "0xf32=; 0xf3; -3.5");
}

TEST_F(ValueSyntax, LongTensorsArePrintedInPart) {
  EXPECT_EQ(reprint({"3x2xi32=7"}, 3), "3x2xi32=[7 7][7...][...]");
}

TEST_F(ValueSyntax, MistakesNameTheFlagAndTheCause) {
  EXPECT_ERROR(reprint({"3xf32=1 2"}), "--input=3xf32=1 2: 3xf32 takes 3 numbers, but got 2");
  EXPECT_ERROR(reprint({"i32=1.5"}), "'1.5' is not an integer");
  EXPECT_ERROR(reprint({"i8=256"}), "fits in i8");
  EXPECT_ERROR(reprint({"f16=1e9"}), "fits in f16");
  EXPECT_ERROR(reprint({"?x2xf32"}), "'?' is not a size");
  EXPECT_ERROR(reprint({"2xf8E3M4"}), "not an element type");
  EXPECT_ERROR(reprint({"f8E4M3FN=500"}), "fits in f8E4M3FN");
  EXPECT_ERROR(reprint({"f8E4M3FNUZ=500"}), "fits in f8E4M3FNUZ");
  EXPECT_ERROR(reprint({"data.npy"}), "write @FILE");
  EXPECT_ERROR(reprint({"1:2", "1:3"}), "given twice");
}

TEST_F(ValueSyntax, ValuesAdaptToWhatIsWanted) {
  auto resolve = [](const std::string &spec, ValueKind kind, DType dtype) {
    return formatTensor(parseValues("", {spec}).byNumber.at(0).resolve(kind, dtype), 9);
  };
  EXPECT_EQ(resolve("3", ValueKind::Scalar, DType::F64), "f64=3");
  EXPECT_EQ(resolve("i32=-3", ValueKind::Scalar, DType::I64), "i64=-3");
  EXPECT_EQ(resolve("i32=-3", ValueKind::Tensor, DType::I64), "i32=-3");
  EXPECT_EQ(resolve("2xi8=250", ValueKind::Tensor, DType::U8), "2xui8=250 250");
}

TEST_F(ValueSyntax, FilesAreReadInTurn) {
  OutputFiles files;
  for (const char *spec : {"i32=1", "2xf32=2", "i1=1"})
    writeNpy(files.extend("a.npy"), parseTensor(spec));
  files.commit();
  EXPECT_EQ(reprint({"@a.npy", "+a.npy", "@a.npy", "*a.npy"}),
            "i32=1; 2xf32=2 2; i32=1; 2xf32=2 2; i1=1");
  EXPECT_ERROR(reprint({"*a.npy", "+a.npy"}), "no array is left");
  EXPECT_ERROR(reprint({"f32=@a.npy"}), "the array is i32, not f32");

  writeFile("a.bin", test::pack(1, 2, 3));
  EXPECT_EQ(reprint({"i32=@a.bin", "2xi32=+a.bin"}), "i32=1; 2xi32=2 3");
  EXPECT_ERROR(reprint({"4xi32=@a.bin"}), "it has 12 bytes, but 4xi32 needs 16");
}

TEST_F(ValueSyntax, NumbersPlaceAndOverrideValues) {
  OutputFiles files;
  writeSafetensors(files.create("all"), {{"0", parseTensor("i32=1")}, {"1", parseTensor("i32=2")}});
  files.commit();
  EXPECT_EQ(reprint({"5", "6", "0:7"}), "7; 5; 6");
  EXPECT_EQ(reprint({"1:9", "@all"}), "i32=1; 9");
  EXPECT_ERROR(reprint({"9", "@all"}), "value 0, which is already given");
}
