// What fusion emits: kernels, and the launches that bind them to tensors.
#ifndef RUSHLIGHT_CORE_KERNELS
#define RUSHLIGHT_CORE_KERNELS

include "rushlight/Core/Exchange.td"

def Core_KernelOp : Core_Op<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "An iteration space and scalar bodies";
  let description = [{
    Bodies compute on tensors of rank 0 with `map`, `cast`, `dequantize`, `guard`, `size` and the ops
    below. Their index expressions use `i0, i1, ...` for the parallel axes, `r0, r1, ...` for the
    inner ones, `p0, p1, ...` for the launch's integers, and `x0, x1, ...` for the indices of a load
    or store.

    `form` names the template that runs the bodies; see `KernelForm`. `layout` is that of the
    `core.pack` that the kernel computes, or reads as its right operand.

    Attention has `softmax` if the loop over a row yields the softmax of some scores, with 0 in
    place of any probabilities that it drops. That body has two accumulations: the maximum of the
    scores, and then the sum of their exponentials. A sink, which is one more logit of each row, may
    raise the first and add to the second.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, StrAttr:$formName, Core_Sizes:$parallel,
                       Core_Sizes:$inner, I64Attr:$pointerCount,
                       OptionalAttr<AnyAttr>:$layout, UnitAttr:$softmax);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    $sym_name $formName `parallel` $parallel `inner` $inner `pointers` $pointerCount
    attr-dict-with-keyword $bodies
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    KernelForm getForm();
    Shape getParallelVariables() { return getVariables("i", getParallel()); }
    Shape getInnerVariables() { return getVariables("r", getInner()); }
    /// If it has `softmax`: the value of its row's body that the softmax is taken of.
    ::mlir::Value getSoftmaxScores();
  }];
}

class Core_BodyOp<string mnemonic, list<Trait> traits = []>
    : Core_Op<mnemonic, !listconcat([HasParent<"KernelOp">], traits)>;

def Core_ParameterOp : Core_BodyOp<"parameter", [Pure]> {
  let summary = "A constant whose bits are one of the launch's integers";
  let arguments = (ins I64Attr:$index);
  let results = (outs Core_Tensor:$result);
  let assemblyFormat = !strconcat("$index ", withResultType);
}

def Core_LoadOp : Core_BodyOp<"load", [Pure]> {
  let summary = "The element at `position` from one of the launch's pointers";
  let arguments = (ins I64Attr:$pointer, Core_Size:$position, Variadic<Core_Tensor>:$indices);
  let results = (outs Core_Tensor:$result);
  let assemblyFormat = !strconcat("$pointer `at` $position (`with` $indices^)? ", withAllTypes);
}

def Core_StoreOp : Core_BodyOp<"store"> {
  let summary = "Combines a value into the element at `position`";
  let description = [{ With `indices`, it runs at every point of the inner axes, in order. }];
  let arguments = (ins Core_Combiner:$combiner, Core_Tensor:$value, I64Attr:$pointer,
                       Core_Size:$position, Variadic<Core_Tensor>:$indices);
  let assemblyFormat = "$combiner $value `to` $pointer `at` $position (`with` $indices^)? " #
                       "attr-dict `:` type(operands)";
}

def Core_AccumulateOp : Core_BodyOp<"accumulate", [Pure]> {
  let summary = "Combines a value over the inner axes: all of them, or if `running`, those so far";
  let arguments = (ins Core_Combiner:$combiner, Core_Tensor:$value, UnitAttr:$running);
  let results = (outs Core_Tensor:$result);
  let assemblyFormat = !strconcat("$combiner $value (`running` $running^)? ", withAllTypes);
}

def Core_ProductOp : Core_BodyOp<"product", [Pure]> {
  let summary = "The element of a matmul that a body is applied to";
  let results = (outs Core_Tensor:$result);
  let assemblyFormat = withResultType;
}

def Core_YieldOp : Core_BodyOp<"yield"> {
  let summary = "Hands an operand's element to the template";
  let arguments = (ins Core_Tensor:$value);
  let assemblyFormat = "$value attr-dict `:` qualified(type($value))";
}

def Core_LaunchOp : Core_Op<"launch", [AttrSizedOperandSegments]> {
  let summary = "Runs a kernel";
  let description = [{
    Pointer i is `offsets[i]` bytes into tensor `tensors[i]`, counting the inputs and then the
    results. With a `target`, the first result starts out as that tensor, and takes its memory.
    The memory plan adds `arena`: where each result lies in the call's arena, or -1 if elsewhere.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Core_Tensor>:$inputs,
                       Optional<Core_Tensor>:$target, DenseI64ArrayAttr:$tensors,
                       Core_Sizes:$offsets, Core_Sizes:$integers, ArrayAttr:$faults,
                       OptionalAttr<Core_Sizes>:$arena);
  let results = (outs Variadic<Core_Tensor>:$outputs);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` (`into` $target^)? `pointers` $tensors `+` $offsets
    `integers` $integers `faults` $faults attr-dict `:` functional-type(operands, results)
  }];
}

#endif
