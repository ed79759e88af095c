// The ops of IREE that iree-turbine and sharktank leave in their exports. Names of ops and
// attributes are IREE's.

#ifndef RUSHLIGHT_IREE_OPS
#define RUSHLIGHT_IREE_OPS

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "rushlight/Torch/TorchTypes.td"

class IREE_Dialect<string dialectName, code declarations = ""> : Dialect {
  let name = dialectName;
  let cppNamespace = "::rushlight::iree";
  let extraClassDeclaration = declarations;
}

defvar IREE_AttributeParser = [{
  ::mlir::Attribute parseAttribute(::mlir::DialectAsmParser &parser,
                                   ::mlir::Type type) const override;
}];
defvar IREE_AttributeParserAndPrinter = IREE_AttributeParser # [{
  void printAttribute(::mlir::Attribute attribute,
                      ::mlir::DialectAsmPrinter &printer) const override;
}];

def Util_Dialect : IREE_Dialect<"util", IREE_AttributeParser # [{
  std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef name) const override;
}]>;
def Flow_Dialect : IREE_Dialect<"flow", IREE_AttributeParserAndPrinter>;
def Stream_Dialect : IREE_Dialect<"stream", IREE_AttributeParser>;
def HAL_Dialect : IREE_Dialect<"hal", IREE_AttributeParserAndPrinter>;
def LinalgExt_Dialect : IREE_Dialect<"iree_linalg_ext">;
def TorchConversion_Dialect : IREE_Dialect<"torch_c"> {
  let dependentDialects = ["::rushlight::torch::TorchDialect"];
}

//===--- Attributes ---------------------------------------------------------------------------===//

def Flow_ParameterAttr : AttrDef<Flow_Dialect, "Parameter", [TypedAttrInterface]> {
  let attrName = "flow.parameter.named";
  let summary = "`#flow.parameter.named<\"scope\"::\"key\">`, or the same after `#stream`";
  let description = [{ The scope may be empty. The config, often null, may give an offset. }];
  let parameters = (ins AttributeSelfTypeParameter<"">:$type, StringRefParameter<>:$scope,
                        StringRefParameter<>:$key, "::mlir::DictionaryAttr":$config);
}

def HAL_DeviceAttr : AttrDef<HAL_Dialect, "Device"> {
  let attrName = "hal.device";
  let summary = "`#hal.device.promise<@name>` or `#hal.device.affinity<@name>`, without its queues";
  let parameters = (ins "::mlir::FlatSymbolRefAttr":$device);
}

//===--- util ---------------------------------------------------------------------------------===//

class Util_Op<string mnemonic, list<Trait> traits = []> : Op<Util_Dialect, mnemonic, traits>;

def Util_GlobalOp : Util_Op<"global", [Symbol]> {
  let arguments = (ins OptionalAttr<StrAttr>:$sym_visibility, SymbolNameAttr:$sym_name,
                       TypeAttr:$type, UnitAttr:$is_mutable,
                       OptionalAttr<TypedAttrInterface>:$initial_value,
                       OptionalAttr<AnyAttr>:$inlining_policy);
  let assemblyFormat = [{
    custom<Visibility>($sym_visibility) (`mutable` $is_mutable^)? $sym_name attr-dict
    custom<TypeAndValue>($type, $initial_value)
  }];
}

def Util_GlobalLoadOp : Util_Op<"global.load"> {
  let arguments = (ins FlatSymbolRefAttr:$global, UnitAttr:$is_immutable);
  let results = (outs AnyType:$result);
  let assemblyFormat = "(`immutable` $is_immutable^)? $global attr-dict `:` type($result)";
}

def Util_GlobalStoreOp : Util_Op<"global.store"> {
  let arguments = (ins AnyType:$value, FlatSymbolRefAttr:$global);
  let assemblyFormat = "$value `,` $global attr-dict `:` type($value)";
}

def Util_InitializerOp : Util_Op<"initializer", [IsolatedFromAbove]> {
  let regions = (region MinSizedRegion<1>:$body);
  let assemblyFormat = "attr-dict-with-keyword $body";
}

def Util_ReturnOp : Util_Op<"return", [Terminator]> {
  let summary = "Ends an initializer. In a function the reader turns it into `func.return`";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Util_FuncOp : Util_Op<"func", [IsolatedFromAbove]> {
  let summary = "Exists only until the reader turns it into `func.func`";
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttr:$function_type,
                       OptionalAttr<ArrayAttr>:$tied_operands,
                       OptionalAttr<StrAttr>:$sym_visibility,
                       OptionalAttr<ArrayAttr>:$arg_attrs, OptionalAttr<ArrayAttr>:$res_attrs,
                       OptionalAttr<AnyAttr>:$inlining_policy);
  let regions = (region AnyRegion:$body);
}

def Util_CallOp : Util_Op<"call"> {
  let summary = "Exists only until the reader turns it into `func.call`";
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$values,
                       OptionalAttr<ArrayAttr>:$tied_operands, OptionalAttr<ArrayAttr>:$arg_attrs,
                       OptionalAttr<ArrayAttr>:$res_attrs);
  let results = (outs Variadic<AnyType>:$results);
}

def Util_OptimizationBarrierOp : Util_Op<"optimization_barrier", [
    RangedTypesMatchWith<"results have the operands' types", "values", "results", "$_self">]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let results = (outs Variadic<AnyType>:$results);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===--- torch_c: the same value under another type -------------------------------------------===//

class TorchConversion_Op<string mnemonic, Type from, Type to, string types = "">
    : Op<TorchConversion_Dialect, mnemonic> {
  let arguments = (ins from:$operand);
  let results = (outs to:$result);
  let assemblyFormat = "$operand attr-dict" # types;
}

class TorchConversion_TensorOp<string mnemonic>
    : TorchConversion_Op<mnemonic, AnyType, AnyType, " `:` type($operand) `->` type($result)">;

def TorchConversion_ToBuiltinTensorOp : TorchConversion_TensorOp<"to_builtin_tensor">;
def TorchConversion_FromBuiltinTensorOp : TorchConversion_TensorOp<"from_builtin_tensor">;
def TorchConversion_ToI1Op : TorchConversion_Op<"to_i1", Torch_Implied<"bool">, I1>;
def TorchConversion_FromI1Op : TorchConversion_Op<"from_i1", I1, Torch_Implied<"bool">>;
def TorchConversion_ToI64Op : TorchConversion_Op<"to_i64", Torch_Implied<"int">, I64>;
def TorchConversion_FromI64Op : TorchConversion_Op<"from_i64", I64, Torch_Implied<"int">>;
def TorchConversion_ToF64Op : TorchConversion_Op<"to_f64", Torch_Implied<"float">, F64>;
def TorchConversion_FromF64Op : TorchConversion_Op<"from_f64", F64, Torch_Implied<"float">>;

//===--- flow.tensor --------------------------------------------------------------------------===//

defvar Flow_Indices = Variadic<Index>;

// A tensor type, followed by one value for each of its `?` sizes.
class Flow_Sized<string tensor> {
  string syntax = " type($" # tensor # ") (`` `{` $" # tensor # "_dims^ `}`)? ";
}

class Flow_HasDims<string tensor>
    : PredOpTrait<"it has one value for each dynamic size of its " # tensor,
        CPred<"::mlir::cast<::mlir::ShapedType>($" # tensor # ".getType()).getNumDynamicDims() == $"
              # tensor # "_dims.size()">>;

class Flow_OnePerDimension<string indices, string tensor>
    : PredOpTrait<"it has one of " # indices # " for each dimension of its " # tensor,
        CPred<"::mlir::cast<::mlir::ShapedType>($" # tensor # ".getType()).getRank() == $"
              # indices # ".size()">>;

class Flow_ElementOf<string tensor, string element>
    : TypesMatchWith<"the element has the tensor's element type", tensor, element,
                     "::mlir::getElementTypeOrSelf($_self)">;

class Flow_Op<string mnemonic, string syntax, list<Trait> traits = []>
    : Op<Flow_Dialect, "tensor." # mnemonic, traits> {
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = syntax # " attr-dict-with-keyword";
}

class Flow_Identity<string mnemonic, string suffix = "">
    : Flow_Op<mnemonic, "$source `:`" # Flow_Sized<"source">.syntax # suffix,
              [AllTypesMatch<["source", "result"]>, Flow_HasDims<"source">]> {
  let arguments = (ins AnyRankedTensor:$source, Flow_Indices:$source_dims);
}

class Flow_Placement<string mnemonic, string keyword>
    : Flow_Identity<mnemonic, "`" # keyword # "` $target"> {
  let arguments = (ins AnyRankedTensor:$source, Flow_Indices:$source_dims, AnyAttr:$target);
}

def Flow_TensorCloneOp : Flow_Identity<"clone">;
def Flow_TensorTransferOp : Flow_Placement<"transfer", "to">;
def Flow_TensorBarrierOp : Flow_Placement<"barrier", "on">;

defvar Flow_SourceToResult =
    "`:`" # Flow_Sized<"source">.syntax # "`->`" # Flow_Sized<"result">.syntax;

class Flow_Reinterpret<string mnemonic> : Flow_Op<mnemonic,
    !strconcat("$source ", Flow_SourceToResult),
    [AttrSizedOperandSegments, Flow_HasDims<"source">, Flow_HasDims<"result">]> {
  let arguments = (ins AnyRankedTensor:$source, Flow_Indices:$source_dims,
                       Flow_Indices:$result_dims);
}

def Flow_TensorBitCastOp : Flow_Reinterpret<"bitcast">;
def Flow_TensorReshapeOp : Flow_Reinterpret<"reshape">;

def Flow_TensorSliceOp : Flow_Op<"slice",
    !strconcat("$source `[` $start_indices `for` $lengths `]` ", Flow_SourceToResult),
    [AttrSizedOperandSegments, Flow_HasDims<"source">, Flow_HasDims<"result">,
     Flow_OnePerDimension<"start_indices", "source">, Flow_OnePerDimension<"lengths", "source">]> {
  let arguments = (ins AnyRankedTensor:$source, Flow_Indices:$source_dims,
                       Flow_Indices:$start_indices, Flow_Indices:$lengths,
                       Flow_Indices:$result_dims);
}

def Flow_TensorUpdateOp : Flow_Op<"update",
    "$update `,` $target `[` $start_indices `]` `:`" # Flow_Sized<"update">.syntax #
    "`->` custom<TiedTo>(ref($target))" # Flow_Sized<"target">.syntax,
    [AttrSizedOperandSegments, AllTypesMatch<["target", "result"]>, Flow_HasDims<"target">,
     Flow_HasDims<"update">, Flow_OnePerDimension<"start_indices", "target">]> {
  let arguments = (ins AnyRankedTensor:$target, Flow_Indices:$target_dims,
                       Flow_Indices:$start_indices, AnyRankedTensor:$update,
                       Flow_Indices:$update_dims);
}

def Flow_TensorSplatOp : Flow_Op<"splat", "$value `:`" # Flow_Sized<"result">.syntax,
    [Flow_ElementOf<"result", "value">, Flow_HasDims<"result">]> {
  let arguments = (ins AnyType:$value, Flow_Indices:$result_dims);
}

def Flow_TensorEmptyOp : Flow_Op<"empty", "`:`" # Flow_Sized<"result">.syntax,
    [Flow_HasDims<"result">]> {
  let arguments = (ins Flow_Indices:$result_dims);
}

def Flow_TensorConstantOp : Flow_Op<"constant", "", [AllTypesMatch<["value", "result"]>]> {
  let arguments = (ins TypedAttrInterface:$value);
  let assemblyFormat = "attr-dict $value";
}

def Flow_TensorLoadOp : Flow_Op<"load",
    "$source (`[` $indices^ `]`)? `:`" # Flow_Sized<"source">.syntax,
    [AttrSizedOperandSegments, Flow_ElementOf<"source", "result">, Flow_HasDims<"source">,
     Flow_OnePerDimension<"indices", "source">]> {
  let arguments = (ins AnyRankedTensor:$source, Flow_Indices:$source_dims, Flow_Indices:$indices);
  let results = (outs AnyType:$result);
}

def Flow_TensorStoreOp : Flow_Op<"store",
    "$value `,` $target (`[` $indices^ `]`)? `:`" # Flow_Sized<"target">.syntax,
    [AttrSizedOperandSegments, AllTypesMatch<["target", "result"]>,
     Flow_ElementOf<"target", "value">, Flow_HasDims<"target">,
     Flow_OnePerDimension<"indices", "target">]> {
  let arguments = (ins AnyType:$value, AnyRankedTensor:$target, Flow_Indices:$target_dims,
                       Flow_Indices:$indices);
}

def Flow_TensorTraceOp : Flow_Op<"trace",
    "$key `=` custom<SizedTensors>($values, type($values), $value_dims)",
    [AttrSizedOperandSegments]> {
  let arguments = (ins StrAttr:$key, Variadic<AnyRankedTensor>:$values, Flow_Indices:$value_dims);
  let results = (outs);
}

//===--- iree_linalg_ext ----------------------------------------------------------------------===//

// The operands end in one output for each result. As in IREE, no attribute says where those start.
class LinalgExt_Op<string mnemonic, string prefix, dag attributes, bit hasRegion = true>
    : Op<LinalgExt_Dialect, mnemonic, [PredOpTrait<"it has an output for each result",
          CPred<"$_op.getNumOperands() >= $_op.getNumResults()">>]> {
  let arguments = !con((ins Variadic<AnyType>:$values), attributes);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = !if(hasRegion, (region MaxSizedRegion<1>:$region), (region));
  let assemblyFormat = prefix # " custom<InputsAndOutputs>($values, type($values)) " #
                       !if(hasRegion, "($region^)?", "") # " `->` type($results)";
  let extraClassDeclaration = [{
    ::mlir::OperandRange getInputs() { return getValues().drop_back(getNumResults()); }
    ::mlir::OperandRange getOutputs() { return getValues().take_back(getNumResults()); }
  }];
}

def LinalgExt_AttentionOp : LinalgExt_Op<"attention", "custom<OwnAttributes>(attr-dict)",
    (ins AffineMapArrayAttr:$indexing_maps, OptionalAttr<DictionaryAttr>:$decomposition_config)> {
  let summary = "Takes query, key, value, scale and maybe a mask. The region edits each score";
}

def LinalgExt_GatherOp : LinalgExt_Op<"gather", "attr-dict `dimension_map` `=` $dimension_map",
                                      (ins DenseI64ArrayAttr:$dimension_map), /*hasRegion=*/false> {
  let summary = "Takes a source and indices into the dimensions that the map lists";
}

def LinalgExt_TopkOp : LinalgExt_Op<"topk", "attr-dict `dimension` `(` $dimension `)`",
                                    (ins I64Attr:$dimension)> {
  let summary = "Takes values and maybe their indices. The region compares two values";
}

def LinalgExt_YieldOp : Op<LinalgExt_Dialect, "yield", [Terminator]> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
