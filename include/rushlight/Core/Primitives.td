// What the tracer and the passes before fusion emit. Primitives are strict: they neither broadcast nor promote.
#ifndef RUSHLIGHT_CORE_PRIMITIVES
#define RUSHLIGHT_CORE_PRIMITIVES

include "rushlight/Core/CoreBase.td"

class Core_Primitive<string mnemonic, list<Trait> traits = []>
    : Core_Op<mnemonic, !listconcat([Pure], traits)> {
  let results = (outs Core_Tensor:$result);
  let hasVerifier = 1;
}

// How assembly formats end.
defvar withResultType = "attr-dict `:` qualified(type($result))";
defvar withAllTypes = "attr-dict `:` functional-type(operands, results)";

//===--- Sources ---===//

def Core_ConstantOp : Core_Primitive<"constant"> {
  let summary = "One element of rank 0, given as its bits, zero-extended. Not complex.";
  let arguments = (ins I64Attr:$bits);
  let hasCustomAssemblyFormat = 1;
}

def Core_SizeOp : Core_Primitive<"size"> {
  let summary = "The value of a symbolic integer, as an i64 of rank 0";
  let arguments = (ins Core_Size:$value);
  let assemblyFormat = !strconcat("$value ", withResultType);
}

def Core_IotaOp : Core_Primitive<"iota"> {
  let summary = "0, 1, 2, ... as an i64 of rank 1";
  let assemblyFormat = withResultType;
}

def Core_LiteralOp : Core_Primitive<"literal"> {
  let summary = "Data that is in the program, as row-major bytes";
  let description = [{ `data` holds i8 elements, dense or as a resource. }];
  let arguments = (ins ElementsAttr:$data);
  let assemblyFormat = !strconcat("`(` $data `)` ", withResultType);
  let builders = [OpBuilder<(ins "TensorType":$type, "::llvm::ArrayRef<char>":$bytes)>];
  let extraClassDeclaration = "void copyBytes(std::byte *destination);";
}

def Core_WeightOp : Core_Primitive<"weight"> {
  let summary = "Data that is bound by key when the program is loaded";
  let arguments = (ins StrAttr:$scope, StrAttr:$key);
  let assemblyFormat = !strconcat("$scope $key ", withResultType);
}

def Core_UndefinedOp : Core_Primitive<"undefined"> {
  let summary = "A tensor that inserts go on to fill completely";
  let assemblyFormat = withResultType;
  let hasVerifier = 0;
}

//===--- Elementwise ---===//

def Core_MapOp : Core_Primitive<"map"> {
  let summary = "An elementwise operation on operands of equal sizes";
  let arguments = (ins Core_MapKind:$kind, Variadic<Core_Tensor>:$inputs);
  let assemblyFormat = !strconcat("$kind $inputs ", withAllTypes);
  let builders = [OpBuilder<(ins "MapKind":$kind, "::mlir::ValueRange":$inputs)>];
}

def Core_CastOp : Core_Primitive<"cast"> {
  let summary = "Converts between real dtypes, as PyTorch does";
  let arguments = (ins Core_Tensor:$input);
  let assemblyFormat = !strconcat("$input ", withAllTypes);
}

def Core_GuardOp : Core_Primitive<"guard"> {
  let summary = "An integer where `valid` holds; elsewhere 0, and the call fails";
  let description = [{
    The last `{}` of the message is the offending value. In a kernel the launch has the message.
  }];
  let arguments = (ins Core_Tensor:$input, Core_Tensor:$valid, OptionalAttr<Core_Message>:$message);
  let assemblyFormat = !strconcat("$input `if` $valid (`else` $message^)? ", withAllTypes);
}

//===--- Views ---===//

class Core_View<string mnemonic> : Core_Primitive<mnemonic> {
  let arguments = (ins Core_Tensor:$input);
  let assemblyFormat = !strconcat("$input ", withAllTypes);
}

def Core_ReshapeOp : Core_View<"reshape"> {
  let summary = "The same elements in the same order. A check has shown that their count is equal.";
}

def Core_BroadcastOp : Core_View<"broadcast"> {
  let summary = "Repeats axes of size 1, keeping the rank";
  let description = [{
    Where an axis has a symbolic size that differs from the result's, a check has shown that it is
    either 1 or equal.
  }];
}

def Core_PermuteOp : Core_View<"permute"> {
  let summary = "Axis i of the result is axis `order[i]` of the input";
  let arguments = (ins Core_Tensor:$input, DenseI64ArrayAttr:$order);
  let assemblyFormat = !strconcat("$input $order ", withAllTypes);
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$order)>];
}

def Core_SliceOp : Core_View<"slice"> {
  let summary = "Index i of each axis is index `start + step * i` of the input. Steps are not 0.";
  let arguments = (ins Core_Tensor:$input, Core_Sizes:$starts, Core_Sizes:$steps);
  let assemblyFormat = !strconcat("$input `starts` $starts `steps` $steps ", withAllTypes);
}

def Core_StridedOp : Core_View<"strided"> {
  let summary = "Element i is element `offset + dot(strides, i)` of the input in row-major order";
  let description = [{
    It covers overlapping windows, which no other view can, and is plain index arithmetic, which a
    gather is not.
  }];
  let arguments = (ins Core_Tensor:$input, Core_Size:$offset, Core_Sizes:$strides);
  let assemblyFormat = !strconcat("$input `offset` $offset `strides` $strides ", withAllTypes);
}

def Core_BitcastOp : Core_View<"bitcast"> {
  let summary = "The same row-major bytes, with any other sizes and dtype";
}

def Core_TransferOp : Core_View<"transfer"> {
  let summary = "The same value, on a device";
  let arguments = (ins Core_Tensor:$input, StrAttr:$device);
  let assemblyFormat = !strconcat("$input `to` $device ", withAllTypes);
}

//===--- Indexing ---===//

def Core_InsertOp : Core_Primitive<"insert"> {
  let summary = "`target`, with the slice that `starts` and `steps` give replaced by `update`";
  let arguments = (ins Core_Tensor:$target, Core_Tensor:$update, Core_Sizes:$starts,
                       Core_Sizes:$steps);
  let assemblyFormat =
      !strconcat("$update `into` $target `starts` $starts `steps` $steps ", withAllTypes);
}

def Core_GatherOp : Core_Primitive<"gather"> {
  let summary = "result[i..., j...] = input[indices[0][i...], indices[1][i...], ..., j...]";
  let description = [{ The indices are i64 tensors of equal sizes, already guarded. }];
  let arguments = (ins Core_Tensor:$input, Variadic<Core_Tensor>:$indices);
  let assemblyFormat = !strconcat("$input `[` $indices `]` ", withAllTypes);
}

def Core_ScatterOp : Core_Primitive<"scatter"> {
  let summary = "Combines `update` into the places of `target` that a gather would read, in order";
  let arguments = (ins Core_Combiner:$combiner, Core_Tensor:$target, Core_Tensor:$update,
                       Variadic<Core_Tensor>:$indices);
  let assemblyFormat =
      !strconcat("$combiner $update `into` $target `[` $indices `]` ", withAllTypes);
}

//===--- Reductions ---===//

def Core_ReduceOp : Core_Primitive<"reduce"> {
  let summary = "Combines along the given ascending axes, which the result lacks";
  let arguments = (ins Core_Combiner:$combiner, Core_Tensor:$input, DenseI64ArrayAttr:$axes);
  let assemblyFormat = !strconcat("$combiner $input $axes ", withAllTypes);
}

def Core_ScanOp : Core_Primitive<"scan"> {
  let summary = "Each element combined with all before it along an axis; f32 accumulates in f64";
  let arguments = (ins Core_Combiner:$combiner, Core_Tensor:$input, I64Attr:$axis);
  let assemblyFormat = !strconcat("$combiner $input `axis` $axis ", withAllTypes);
}

def Core_SortOp : Core_Primitive<"sort"> {
  let summary = "The indices of the least keys along the last axis, in order; ties keep theirs";
  let description = [{
    Keys are i32 or i64, as every other order maps to theirs. The result's last size says how many
    indices are wanted, and a check has shown that there are as many keys.
  }];
  let arguments = (ins Core_Tensor:$keys);
  let assemblyFormat = !strconcat("$keys ", withAllTypes);
}

//===--- Products ---===//

def Core_MatmulOp : Core_Primitive<"matmul"> {
  let summary = "[batch..., m, k] by [batch..., k, n], giving the operands' compute type";
  let description = [{
    Two operands of bytes, signed or not, may also give i32, as they may in a convolution.

    With a `layout`, `rhs` is the result of a `core.pack` in that layout, and its batch axes are
    broadcast. With `excessPrecision`, a quantised `rhs` need not be rounded to half precision as
    it is scaled and shifted.
  }];
  let arguments = (ins Core_Tensor:$lhs, Core_Tensor:$rhs, OptionalAttr<AnyAttr>:$layout,
                       UnitAttr:$excessPrecision);
  let assemblyFormat = !strconcat("$lhs `,` $rhs (`packed` `(` $layout^ `)`)? ", withAllTypes);
  let builders = [OpBuilder<(ins "TensorType":$type, "::mlir::Value":$lhs, "::mlir::Value":$rhs),
    [{ build($_builder, $_state, type, lhs, rhs, ::mlir::Attribute(), false); }]>];
  let extraClassDeclaration = "bool isPacked() { return getLayoutAttr() != nullptr; }";
}

def Core_ConvolutionOp : Core_Primitive<"convolution"> {
  let summary = "One of the three tensors of a convolution from the other two, in the compute type";
  let description = [{
    Windows slide over the padded image [batch, spatial..., groups * channels]. Each meets the weight
    [groups * filters, kernel..., channels], and gives a pixel of the output [batch, windows...,
    groups * filters]. `kind` says which of the three is the result; see `ConvolutionKind`. A check
    has shown that the windows fit.

    A depthwise convolution has one channel and one filter in each group. With `channelsFirst`,
    which only that may have, the channels of the image and the output come before the spatial axes.

    A back end may add `packed`, a `core.pack` of the weight for an algorithm of its own.
  }];
  let arguments = (ins Core_ConvolutionKind:$kind, Core_Tensor:$lhs, Core_Tensor:$rhs,
                       Optional<Core_Tensor>:$packed,
                       Core_Sizes:$strides, Core_Sizes:$dilations, Core_Sizes:$before,
                       Core_Sizes:$after, Core_Size:$groups, UnitAttr:$channelsFirst);
  let assemblyFormat = !strconcat(
      "$kind $lhs `,` $rhs (`packed` $packed^)? `strides` $strides `dilations` $dilations ",
      "`padding` $before $after `groups` $groups ", withAllTypes);
  let extraClassDeclaration = [{
    /// Each is an operand or the result.
    ::mlir::Value getImage();
    ::mlir::Value getWeight();
    ::mlir::Value getOutput();
    Shape getKernelSizes();
    /// How many products each element of the output is the sum of.
    SymInt getDepth();
    bool isDepthwise();
  }];
}

def Core_FourierOp : Core_Primitive<"fourier"> {
  let summary = "The discrete Fourier transform along the middle of three axes, without scaling";
  let description = [{
    result[a, k, b] is the sum over j of `input[a, j, b] * exp(-2 pi i * j * k / length)`, or with
    `inverse`, of the same with the opposite sign. A check has shown that `length` is positive, and
    that neither tensor's middle size exceeds it.

    Both tensors have single precision, or both double. Either may be real: such a result holds the
    real parts.
  }];
  let arguments = (ins Core_Tensor:$input, Core_Size:$length, UnitAttr:$inverse);
  let assemblyFormat = !strconcat("$input `length` $length (`inverse` $inverse^)? ", withAllTypes);
}

//===--- For back ends. The tracer records none of these ---===//

def Core_DequantizeOp : Core_Primitive<"dequantize", [AttrSizedOperandSegments]> {
  let summary = "A right operand of a matmul that is expanded from smaller weights as it is read";
  let description = [{
    Element [k, n] is `codes[k, n] * scales[k / size, n] + offsets[k / size, n]`, where `size` is
    that of the format's blocks. Whatever else the program does to its stored integers, such as
    unpacking them, subtracting a zero point or rounding, is part of `codes`.

    In a kernel it is the last step of the right operand's body, and works on single elements.
  }];
  let arguments = (ins Core_BlockFormat:$format, Core_Tensor:$codes, Optional<Core_Tensor>:$scales,
                       Optional<Core_Tensor>:$offsets);
  let assemblyFormat = !strconcat("$format $codes (`*` $scales^)? (`+` $offsets^)? ", withAllTypes);
}

def Core_MaterializeOp : Core_Primitive<"materialize"> {
  let summary = "The same value, which is stored in memory: no reader computes it for itself";
  let arguments = (ins Core_Tensor:$input);
  let assemblyFormat = !strconcat("$input ", withAllTypes);
  let builders = [OpBuilder<(ins "::mlir::Value":$input),
    [{ build($_builder, $_state, input.getType(), input); }]>];
}

def Core_PackOp : Core_Primitive<"pack"> {
  let summary = "Lays out matrices [batch..., k, n] as a back end's matmul reads them";
  let description = [{
    Only the back end knows what `layout` means, and so what the sizes after the batch axes are.
  }];
  let arguments = (ins Core_Tensor:$input, AnyAttr:$layout);
  let assemblyFormat = !strconcat("$input `as` `(` $layout `)` ", withAllTypes);
}

//===--- Effects ---===//

def Core_CheckOp : Core_Op<"check"> {
  let summary = "Fails the call unless the condition on sizes is 1";
  let arguments = (ins Core_Size:$condition, Core_Message:$message);
  let assemblyFormat = "$condition `else` $message attr-dict";
}

def Core_StateOp : Core_Primitive<"state"> {
  let summary = "What a tensor that lasts from call to call holds as this call begins";
  let description = [{ `initial` depends on no argument. Functions share a state by its name. }];
  let arguments = (ins StrAttr:$name, Core_Tensor:$initial);
  let assemblyFormat = !strconcat("$name `=` $initial ", withAllTypes);
}

def Core_OverwriteOp : Core_Op<"overwrite", [AllTypesMatch<["target", "value"]>]> {
  let summary = "Leaves `value` in an argument or a state when the call ends";
  let description = [{ It comes at the end of a function, at most once for each target. }];
  let arguments = (ins Core_Tensor:$target, Core_Tensor:$value);
  let assemblyFormat = "$target `with` $value attr-dict `:` qualified(type($target))";
}

def Core_StoreGlobalOp : Core_Op<"store_global"> {
  let summary = "Keeps a tensor that the load function has made";
  let arguments = (ins I64Attr:$index, Core_Tensor:$value, UnitAttr:$isState);
  let assemblyFormat =
      "$index (`state` $isState^)? `=` $value attr-dict `:` qualified(type($value))";
}

def Core_LoadGlobalOp : Core_Primitive<"load_global"> {
  let summary = "A tensor that the load function has kept. Only a state may be overwritten.";
  let arguments = (ins I64Attr:$index, UnitAttr:$isState);
  let assemblyFormat = !strconcat("$index (`state` $isState^)? ", withResultType);
  let hasVerifier = 0;
}

#endif
