// What depends on values of run time. These ops define symbols, which the ops after them may use in
// sizes like those of the arguments.
//
// Their bodies are private functions, so that every pass sees only straight-line blocks. Such a
// function may use the symbols of its caller, and is used by one op.
#ifndef RUSHLIGHT_CORE_CONTROL
#define RUSHLIGHT_CORE_CONTROL

include "rushlight/Core/Primitives.td"

def Core_ReadOp : Core_Op<"read"> {
  let summary = "Defines a symbol as an i64 of rank 0, which a guard has kept within its range";
  let arguments = (ins Core_Size:$symbol, Core_Tensor:$input);
  let assemblyFormat = "$symbol `=` $input attr-dict `:` qualified(type($input))";
  let hasVerifier = 1;
}

class Core_ControlOp<string mnemonic>
    : Core_Op<mnemonic, [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let results = (outs Variadic<Core_Tensor>:$outputs);
}

def Core_BranchOp : Core_ControlOp<"branch"> {
  let summary = "Calls one of two functions with the same inputs";
  let description = [{
    The function returns the results, and its `core.integers` become the values of `symbols`.
  }];
  let arguments = (ins Core_Size:$condition, FlatSymbolRefAttr:$ifTrue, FlatSymbolRefAttr:$ifFalse,
                       Variadic<Core_Tensor>:$inputs, Core_Sizes:$symbols);
  let assemblyFormat = !strconcat(
      "$condition `then` $ifTrue `else` $ifFalse `(` $inputs `)` `defines` $symbols ", withAllTypes);
}

def Core_LoopOp : Core_ControlOp<"loop"> {
  let summary = "Calls a function for as long as a condition on its symbols holds";
  let description = [{
    `symbols` start as `initial`, and each trip replaces them with the body's `core.integers`. What
    the body returns replaces the first of the inputs, which in the end are the results.
  }];
  let arguments = (ins Core_Size:$condition, FlatSymbolRefAttr:$body,
                       Variadic<Core_Tensor>:$inputs, Core_Sizes:$symbols, Core_Sizes:$initial);
  let assemblyFormat = !strconcat(
      "$condition `do` $body `(` $inputs `)` `defines` $symbols `=` $initial ", withAllTypes);
}

#endif
