/// Tiles of matrices in shared memory, and how a block's threads fill them.
#pragma once

#include "BodyMatrix.h"

namespace rushlight::codegen::ptx {

/// Shared memory has 32 banks of four bytes, and serves each once in a cycle.
constexpr int64_t bankLineBytes = 128;

/// A row-major tile whose rows are swizzled: each has its pieces in another order, so that the same
/// piece of neighbouring rows lies in different banks.
struct SharedTile {
  /// On a boundary of 128 bytes.
  mlir::Value pointer;
  DType dtype;
  /// A row's bytes are 16, 32, 64 or a multiple of 128.
  int64_t rows, columns;
  /// The bytes of a piece. With 16, `ldmatrix` and loads of 16 bytes down a column have no
  /// conflict. With 128, nothing moves.
  int64_t pieceBytes = maxAccessBytes;

  int64_t getRowBytes() const { return columns * getByteSize(dtype); }
  int64_t getBytes() const { return rows * getRowBytes(); }

  /// An access from there must stay within its piece.
  mlir::Value getAddress(CudaEmitter &emitter, SymInt row, SymInt column) const;
  mlir::Value load(CudaEmitter &emitter, SymInt row, SymInt column, int64_t width = 1) const;
  void store(CudaEmitter &emitter, mlir::Value value, SymInt row, SymInt column,
             int64_t width = 1) const;
};

/// How many elements along the columns `cp.async` can copy at once into a tile of `dtype`, or 0 if
/// they must be computed. It takes a load, perhaps with indices and perhaps selected against zero.
int64_t findAsynchronousWidth(CudaEmitter &emitter, const BodyMatrix &matrix, DType dtype);

/// Where in a matrix a tile starts. Write the column as a multiple of the tile's columns.
struct TileOrigin {
  Point batch;
  SymInt row, column;
};

/// Fills a tile from an operand's body, with zeros for whatever lies outside the matrix. All the
/// block's `threads` take part. The tile's dtype must hold the operand exactly.
///
/// The tile is complete after `finish`, `commitCopies`, `awaitCopies` and a barrier.
class TileCopy {
public:
  /// Starts the asynchronous copies, or else the loads that the elements are computed from.
  TileCopy(CudaEmitter &emitter, const BodyMatrix &matrix, const TileOrigin &origin,
           const SharedTile &tile, int64_t threads);
  /// Computes and stores what was not copied. Work before this hides the latency of the loads.
  void finish();

private:
  struct Piece {
    SymInt row, column;
    SymBool isInTile;
  };

  void dealPieces(int64_t threads, bool downColumns, bool inRuns);
  void copyAsynchronously(const Piece &piece, Point &point);

  CudaEmitter &emitter;
  mlir::Block &body;
  SharedTile tile;
  int64_t width;
  /// This thread's, and their points unless they are being copied.
  llvm::SmallVector<Piece> pieces;
  std::vector<Point> points;
};

/// Ends a group of asynchronous copies, which may be empty.
void commitCopies(CudaEmitter &emitter);
/// Waits for this thread's groups, but for the last `pending`.
void awaitCopies(CudaEmitter &emitter, int64_t pending = 0);

} // namespace rushlight::codegen::ptx
