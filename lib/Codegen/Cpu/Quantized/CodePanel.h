#pragma once

#include "ByteSchedule.h"
#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// What codes are packed into, and how many quads of them make a group.
constexpr DType codeWord = DType::I32;
constexpr int64_t groupQuads = CodeLayout::groupDepth / CodeLayout::quadDepth;

/// One panel of a quantised weight, as a tile reads it: a vector for each of its columns' lanes.
class CodePanel {
public:
  /// Either is empty if the weight has none.
  struct Parameters {
    Values scales, offsets;
  };

  virtual ~CodePanel() = default;

  /// Ready for the dot product.
  virtual Values loadQuads(SymInt group, int64_t quad) const = 0;
  virtual Parameters loadParameters(SymInt run) const = 0;
};

/// Reads the words where they were packed, and computes the parameters by the kernel's right body.
class PackedPanel final : public CodePanel {
public:
  /// `point` has the batch.
  PackedPanel(KernelEmitter &emitter, const ByteFormat &format, const ByteSchedule &schedule,
              const Point &point, SymInt firstColumn);

  /// The last step of the right body. Throws Error if that is none.
  static core::DequantizeOp getWeight(KernelEmitter &emitter);

  Values loadQuads(SymInt group, int64_t quad) const override;
  Parameters loadParameters(SymInt run) const override;

  /// The panel is fetched some way ahead of where it is read, and on into the next. This fetches
  /// that first stretch, which nothing comes before.
  void prefetchStart() const;
  /// Reading does the rest, but for the codes of a strip. The tiles that use the strip before
  /// fetch those: some of `countLinesAhead` cache lines each, counted from a block.
  void prefetchLines(SymInt block, SymInt first, SymInt count) const;
  int64_t countLinesAhead() const;

private:
  /// The next panel follows the last group.
  mlir::Value getAddress(SymInt group) const;
  int64_t getGroupBytes() const { return format.layout.bits * format.layout.width * 4; }
  /// How many bytes of what `load` reads lie within `depthAhead`.
  SymInt countBytesAhead(core::LoadOp load) const;
  void prefetchCodes(SymInt group, int64_t quad) const;
  void prefetchParameters(const Point &at) const;

  KernelEmitter &emitter;
  const ByteFormat &format;
  Point point;
  SymInt firstColumn;
  bool streams;
  int64_t depthAhead;
  core::LoadOp wordsLoad;
  mlir::Value words;
};

/// Some blocks of a panel in scratch memory, with a byte for each code and parameters in f32.
class Strip final : public CodePanel {
public:
  Strip(KernelEmitter &emitter, const ByteFormat &format, int64_t blocks);

  void fill(const CodePanel &source, SymInt firstBlock, SymInt blocks) const;

  Values loadQuads(SymInt group, int64_t quad) const override;
  Parameters loadParameters(SymInt run) const override;

private:
  Values loadRow(const Matrix &matrix, SymInt row) const;
  void storeRow(const Values &vectors, const Matrix &matrix, SymInt row) const;

  KernelEmitter &emitter;
  const ByteFormat &format;
  Matrix quads, scales, offsets;
};

} // namespace rushlight::codegen
