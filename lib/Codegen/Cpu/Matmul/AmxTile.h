#pragma once

#include "Common/Rewrite/PanelLayout.h"
#include "TileKernel.h"

namespace rushlight::codegen {

/// A tile on Intel's AMX, which has eight registers of up to 16 rows by 64 bytes, and multiplies
/// bf16 into f32 sums and bytes into i32. It reads only its own layouts, and its sums leave through
/// memory.
class AmxTile : public TileKernel {
public:
  /// A tile has two by two registers of sums. This is the number of its rows and of its columns.
  static constexpr int64_t side = 32;
  static constexpr int64_t registerRows = side / 2;

  static bool multiplies(const TileTypes &types);
  static PanelLayout getLayout(DType panelType);
  /// The tile for a matmul whose m axis has the extent `rows`.
  static TileShape chooseShape(SymInt rows);

  AmxTile(KernelEmitter &emitter, TileShape shape, const TileTypes &types);

  int64_t getLeftStride(int64_t blockDepth) const override { return blockDepth; }
  /// Copies the rows of one tile, as a block of [rows, stepDepth] for each step.
  void copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                const Matrix &destination) override;
  void copyPanel(mlir::Block &body, const Point &point, const Span &depth, const Span &columns,
                 const Matrix &destination) override;
  SymInt choosePrefetchRate(SymInt tiles) override;
  /// Releases the registers afterwards, so that the system need not save them.
  void withRegisters(llvm::function_ref<void()> body) override;
  void multiply(const Tile &tile) override;

private:
  void multiplyRegisters(const Tile &tile, SymInt steps, int64_t rowRegisters);
  void prefetch(const TilePrefetch &prefetch, SymInt step);
  void call(llvm::StringRef intrinsic, llvm::ArrayRef<int64_t> registers = {},
            mlir::ValueRange others = {});

  KernelEmitter &emitter;
};

} // namespace rushlight::codegen
