#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

namespace rushlight::core {

/// Collects one rank's side of an exchange. Offsets and counts are in elements.
class Mail {
public:
  void send(mlir::Value tensor, int peer, SymInt offset, SymInt count) {
    inputs.insert(tensor);
    messages.push_back(describe(getTensorType(tensor), peer, offset, count));
    messages.back().input = llvm::find(inputs, tensor) - inputs.begin();
  }

  /// Adds a result, and returns its number.
  int64_t expect(TensorType type) {
    types.push_back(type);
    return types.size() - 1;
  }

  void receive(int64_t result, int peer, SymInt offset, SymInt count) {
    messages.push_back(describe(mlir::cast<TensorType>(types[result]), peer, offset, count));
    messages.back().result = result;
  }

  /// Creates the exchange, or gives null if this rank has no message in it.
  ExchangeOp post(mlir::OpBuilder &builder, mlir::Location location, int64_t number) {
    if (messages.empty())
      return nullptr;
    llvm::SmallVector<int64_t> tensors, peers;
    Shape offsets, lengths;
    for (const Message &message : messages) {
      tensors.push_back(message.input >= 0 ? message.input : inputs.size() + message.result);
      peers.push_back(message.peer);
      offsets.push_back(message.offset);
      lengths.push_back(message.length);
    }
    return ExchangeOp::create(builder, location, types, number, inputs.getArrayRef(), tensors,
                              peers, offsets, lengths);
  }

private:
  struct Message {
    int peer;
    SymInt offset, length;
    int64_t input = -1, result = -1;
  };

  static Message describe(TensorType type, int peer, SymInt offset, SymInt count) {
    int64_t bytes = getByteSize(type.getDType());
    return {peer, offset * bytes, count * bytes};
  }

  llvm::SetVector<mlir::Value> inputs;
  llvm::SmallVector<mlir::Type> types;
  llvm::SmallVector<Message> messages;
};

} // namespace rushlight::core
