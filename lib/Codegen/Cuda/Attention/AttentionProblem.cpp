#include "AttentionProblem.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

static BodyMatrix getMatrixOfRows(const AttentionAxes &axes, mlir::Block &body,
                                  MatrixAxis columns) {
  BodyMatrix matrix{&body, {{axes.queryVariable}, {axes.queries}}, std::move(columns)};
  if (axes.sharingHeads > 1) {
    SymInt head = axes.batchVariables.back();
    SymInt member = SymInt::symbol("member", 0, axes.sharingHeads - 1);
    matrix.rows.variables.push_back(member);
    matrix.rows.extents.emplace_back(axes.sharingHeads);
    matrix.coordinates[head] = head + member;
  }
  return matrix;
}

AttentionProblem::AttentionProblem(CudaEmitter &emitter)
    : AttentionAxes(emitter.kernel), keySets(product(getKeyBatchExtents())),
      rows(queries * sharingHeads) {
  MatrixAxis keyAxis{{keyVariable}, {keys}}, depthAxis{{depthVariable}, {depth}};
  MatrixAxis columnAxis{{columnVariable}, {columns}};
  queryMatrix = getMatrixOfRows(*this, emitter.getBody(QueryBody), depthAxis);
  keyMatrix = {&emitter.getBody(KeyBody), keyAxis, depthAxis};
  valueMatrix = {&emitter.getBody(ValueBody), keyAxis, columnAxis};
  resultMatrix = getMatrixOfRows(*this, emitter.getBody(ResultBody), columnAxis);

  auto getType = [&](AttentionBody body) {
    return NarrowOperand::of(emitter, emitter.getBody(body)).getType();
  };
  if (isHalf(getType(KeyBody)) && getType(QueryBody) == getType(KeyBody))
    keyType = getType(KeyBody);
  // Probabilities may be rounded to halves where the results are.
  bool roundsResults = llvm::any_of(resultMatrix.body->getOps<CastOp>(), [&](CastOp cast) {
    return getDType(cast) == keyType && cast.getInput().getDefiningOp<ProductOp>();
  });
  if (getType(ValueBody) == keyType &&
      (getType(SoftmaxBody) == keyType || (emitter.kernel.getSoftmax() && roundsResults)))
    valueType = keyType;
  softmax = OnlineSoftmax::find(emitter.kernel, *this, /*ignoresRounding=*/isHalf(valueType));
}

Point AttentionProblem::locateRow(CudaEmitter &emitter, const Point &keySet, SymInt row) const {
  BodyMatrix column = resultMatrix;
  column.columns = {{0}, {1}};
  return column.locate(emitter, keySet, row, 0);
}
