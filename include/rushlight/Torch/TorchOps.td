// Names of ops and attributes, and whether an attribute is optional, are those of torch-mlir: the
// generic form and bytecode depend on them. Types are only hints, so few are constrained.

#ifndef RUSHLIGHT_TORCH_OPS
#define RUSHLIGHT_TORCH_OPS

include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "rushlight/Torch/TorchTypes.td"

class Torch_Op<string mnemonic, list<Trait> traits = []> : Op<Torch_Dialect, mnemonic, traits>;

class Torch_Terminator<string mnemonic, string parent>
    : Torch_Op<mnemonic, [Terminator, HasParent<parent>]> {
  let assemblyFormat = "attr-dict";
}

class Torch_Yield<string mnemonic, string parent> : Torch_Terminator<mnemonic, parent> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

// Older exports have si64 where newer ones have i64.
def Torch_IntAttr : Attr<AnyI64Attr.predicate, "64-bit integer attribute"> {
  let storageType = "::mlir::IntegerAttr";
  let returnType = "int64_t";
  let valueType = I64;
  let convertFromStorage = "$_self.getValue().getSExtValue()";
  let constBuilderCall = "$_builder.getI64IntegerAttr($0)";
}

//===--- Constants and literals ---------------------------------------------------------------===//

class Torch_Constant<string kind, string type = kind> : Torch_Op<"constant." # kind,
    [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let results = (outs Torch_Implied<type>:$result);
  let assemblyFormat = "$value attr-dict";
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      setName(getResult(), suggestConstantName(*this));
    }
  }];
}

def Torch_ConstantNoneOp : Torch_Constant<"none"> { let assemblyFormat = "attr-dict"; }
def Torch_ConstantIntOp : Torch_Constant<"int"> { let arguments = (ins Torch_IntAttr:$value); }
def Torch_ConstantFloatOp : Torch_Constant<"float"> { let arguments = (ins F64Attr:$value); }
def Torch_ConstantBoolOp : Torch_Constant<"bool"> { let arguments = (ins BoolAttr:$value); }
def Torch_ConstantStrOp : Torch_Constant<"str"> { let arguments = (ins StrAttr:$value); }
def Torch_ConstantDeviceOp : Torch_Constant<"device", "Device"> {
  let arguments = (ins StrAttr:$value);
}

def Torch_ConstantNumberOp : Torch_Op<"constant.number"> {
  let arguments = (ins AnyAttrOf<[F64Attr, AnyI64Attr]>:$value);
  let results = (outs AnyType:$result);
}

class Torch_Literal<string mnemonic> : Torch_Op<mnemonic> {
  let arguments = (ins ElementsAttr:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "`(` $value `)` attr-dict `:` type($result)";
}

def Torch_NonValueTensorLiteralOp : Torch_Literal<"tensor.literal">;
def Torch_ValueTensorLiteralOp : Torch_Literal<"vtensor.literal">;

//===--- Casts and copies ---------------------------------------------------------------------===//

class Torch_Unary<string mnemonic, list<Trait> traits = []> : Torch_Op<mnemonic, traits> {
  let arguments = (ins AnyType:$operand);
  let results = (outs AnyType:$result);
}

class Torch_Cast<string mnemonic> : Torch_Unary<mnemonic> {
  let assemblyFormat = "$operand attr-dict `:` type($operand) `to` type($result)";
}

def Torch_DerefineOp : Torch_Cast<"derefine">;
def Torch_TensorStaticInfoCastOp : Torch_Cast<"tensor_static_info_cast">;

class Torch_Copy<string mnemonic> : Torch_Unary<mnemonic, [
    TypesMatchWith<"operand and result differ only in being a value", "result", "operand",
                   "toggleValueSemantics($_self)">]> {
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}

def Torch_CopyToNonValueTensorOp : Torch_Copy<"copy.to_tensor">;
def Torch_CopyToValueTensorOp : Torch_Copy<"copy.to_vtensor">;

def Torch_OverwriteTensorContentsOp : Torch_Op<"overwrite.tensor.contents"> {
  let arguments = (ins AnyType:$value, AnyType:$overwritten);
  let assemblyFormat = [{
    $value `overwrites` $overwritten attr-dict `:` type($value) `,` type($overwritten)
  }];
}

//===--- Containers ---------------------------------------------------------------------------===//

def Torch_PrimListConstructOp : Torch_Op<"prim.ListConstruct"> {
  let arguments = (ins Variadic<AnyType>:$elements);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$elements attr-dict `:` functional-type(operands, results)";
}

def Torch_PrimDictConstructOp : Torch_Op<"prim.DictConstruct", [SameVariadicOperandSize]> {
  let arguments = (ins Variadic<AnyType>:$keys, Variadic<AnyType>:$values);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    `keys` `(` ($keys^ `:` type($keys))? `)` `values` `(` ($values^ `:` type($values))? `)`
    `` custom<EqualCounts>(ref($keys), ref($values)) attr-dict `->` type($result)
  }];
  let hasVerifier = 1;
}

//===--- Objects ------------------------------------------------------------------------------===//

def Torch_ClassTypeOp : Torch_Op<"class_type",
    [Symbol, SingleBlockImplicitTerminator<"ClassTypeTerminatorOp">]> {
  let arguments = (ins SymbolNameAttr:$sym_name);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$sym_name $region attr-dict";
}

def Torch_ClassTypeTerminatorOp : Torch_Terminator<"class_type_terminator", "ClassTypeOp">;

def Torch_AttrOp : Torch_Op<"attr", [HasParent<"ClassTypeOp">]> {
  let arguments = (ins StrAttr:$name, TypeAttr:$type, UnitAttr:$isPrivate);
  let assemblyFormat = "(`private` $isPrivate^)? $name `:` $type attr-dict";
}

def Torch_MethodOp : Torch_Op<"method", [HasParent<"ClassTypeOp">]> {
  let arguments = (ins StrAttr:$name, FlatSymbolRefAttr:$function, UnitAttr:$isPrivate);
  let assemblyFormat = "(`private` $isPrivate^)? $name `,` $function attr-dict";
}

def Torch_NnModuleOp : Torch_Op<"nn_module",
    [SingleBlockImplicitTerminator<"NnModuleTerminatorOp">]> {
  let results = (outs Torch_NamedType:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict `:` qualified(type($result))";
  let extraClassDeclaration = [{
    ::llvm::StringRef getClassName() { return getType().getClassName(); }
  }];
}

def Torch_NnModuleTerminatorOp : Torch_Terminator<"nn_module_terminator", "NnModuleOp">;

def Torch_SlotOp : Torch_Op<"slot", [HasParent<"NnModuleOp">]> {
  let arguments = (ins StrAttr:$name, AnyType:$value);
  let assemblyFormat = "$name `,` $value attr-dict `:` type($value)";
}

def Torch_PrimCreateObjectOp : Torch_Op<"prim.CreateObject"> {
  let results = (outs AnyType:$result);
  let assemblyFormat = "attr-dict type($result)";
}

def Torch_PrimGetAttrOp : Torch_Op<"prim.GetAttr"> {
  let arguments = (ins StrAttr:$name, AnyType:$receiver);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$receiver `[` $name `]` attr-dict `:` type($receiver) `->` type($result)";
}

def Torch_PrimSetAttrOp : Torch_Op<"prim.SetAttr"> {
  let arguments = (ins StrAttr:$name, AnyType:$receiver, AnyType:$value);
  let assemblyFormat = [{
    $receiver `[` $name `]` `=` $value attr-dict `:` type($receiver) `,` type($value)
  }];
}

def Torch_PrimCallMethodOp : Torch_Op<"prim.CallMethod"> {
  let arguments = (ins StrAttr:$name, AnyType:$receiver, Variadic<AnyType>:$methodOperands);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $receiver `[` $name `]` ` ` `(` $methodOperands `)` attr-dict `:` type($receiver) `,`
    functional-type($methodOperands, $result)
  }];
}

//===--- Global slots -------------------------------------------------------------------------===//

def Torch_GlobalSlotOp : Torch_Op<"global_slot", [Symbol, IsolatedFromAbove]> {
  let description = [{
    Before August 2022 each slot had a region that gave its first value. The reader moves these
    into the module initializer.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, OptionalAttr<StrAttr>:$sym_visibility,
                       TypeAttr:$typeBound);
  let regions = (region VariadicRegion<SizedRegion<1>>:$oldInitializer);
  let assemblyFormat = "($sym_visibility^)? $sym_name attr-dict `:` $typeBound $oldInitializer";
}

def Torch_GlobalSlotInitOp : Torch_Terminator<"global_slot.init", "GlobalSlotOp"> {
  let arguments = (ins AnyType:$initialValue);
  let assemblyFormat = "$initialValue attr-dict `:` type($initialValue)";
}

def Torch_GlobalSlotModuleInitializerOp
    : Torch_Op<"global_slot.module_initializer", [IsolatedFromAbove]> {
  let regions = (region SizedRegion<1>:$initializer);
  let assemblyFormat = "$initializer attr-dict";
  let hasVerifier = 1;
}

def Torch_InitializeGlobalSlotsOp
    : Torch_Terminator<"initialize.global_slots", "GlobalSlotModuleInitializerOp"> {
  let arguments = (ins FlatSymbolRefArrayAttr:$slotSymNames, Variadic<AnyType>:$initialValues);
  let assemblyFormat = [{
    attr-dict custom<SlotValues>($slotSymNames, $initialValues, type($initialValues))
  }];
  let hasVerifier = 1;
}

def Torch_GlobalSlotGetOp : Torch_Op<"global_slot.get"> {
  let arguments = (ins FlatSymbolRefAttr:$slot);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$slot attr-dict `:` type($result)";
}

def Torch_GlobalSlotSetOp : Torch_Op<"global_slot.set"> {
  let arguments = (ins FlatSymbolRefAttr:$slot, AnyType:$value);
  let assemblyFormat = "$slot `=` $value attr-dict `:` type($value)";
}

//===--- Control flow -------------------------------------------------------------------------===//

def Torch_PrimIfOp : Torch_Op<"prim.If"> {
  let arguments = (ins Torch_Implied<"bool">:$condition);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition custom<ArrowTypes>(type($results)) $thenRegion `else` $elseRegion attr-dict
  }];
  let hasVerifier = 1;
}

def Torch_PrimIfYieldOp : Torch_Yield<"prim.If.yield", "PrimIfOp">;

def Torch_PrimLoopOp : Torch_Op<"prim.Loop"> {
  let description = [{
    Runs while the trip number is below `maxTripCount` and the condition holds. The block takes the
    trip number and then the carried values.
  }];
  let arguments = (ins AnyType:$maxTripCount, AnyType:$initialCondition,
                       Variadic<AnyType>:$iterArgsInit);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $maxTripCount `,` $initialCondition `,` `init` `(` $iterArgsInit `)` $region
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Torch_PrimLoopConditionOp : Torch_Terminator<"prim.Loop.condition", "PrimLoopOp"> {
  let arguments = (ins Torch_Implied<"bool">:$shouldContinue, Variadic<AnyType>:$iterArgs);
  let assemblyFormat = [{
    $shouldContinue `,` `iter` `(` ($iterArgs^ `:` type($iterArgs))? `)` attr-dict
  }];
}

// The first region computes the results. The second only describes them and can be skipped.
class Torch_Calculate<string kind> : Torch_Op<kind # ".calculate"> {
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$body, SizedRegion<1>:$calculation);
  let assemblyFormat = "$body `" # kind # "s` $calculation attr-dict (`:` type($results)^)?";
  let hasVerifier = 1;
}

def Torch_ShapeCalculateOp : Torch_Calculate<"shape">;
def Torch_ShapeCalculateYieldOp : Torch_Yield<"shape.calculate.yield", "ShapeCalculateOp">;
def Torch_ShapeCalculateYieldShapesOp
    : Torch_Yield<"shape.calculate.yield.shapes", "ShapeCalculateOp">;

def Torch_DtypeCalculateOp : Torch_Calculate<"dtype">;
def Torch_DtypeCalculateYieldOp : Torch_Yield<"dtype.calculate.yield", "DtypeCalculateOp">;
def Torch_DtypeCalculateYieldDtypesOp
    : Torch_Yield<"dtype.calculate.yield.dtypes", "DtypeCalculateOp">;

def Torch_RuntimeAssertOp : Torch_Op<"runtime.assert"> {
  let arguments = (ins Torch_Implied<"bool">:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Torch_CutOffOp : Torch_Terminator<"cut_off", "::mlir::func::FuncOp"> {
  let summary = "Ends a function whose text was cut off. This op is Rushlight's own";
}

//===--- Symbolic sizes -----------------------------------------------------------------------===//

def Torch_SymbolicIntOp : Torch_Op<"symbolic_int"> {
  let arguments = (ins StrAttr:$symbol_name, Torch_IntAttr:$min_val, Torch_IntAttr:$max_val);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $symbol_name ` ` `{` `min_val` `=` $min_val `,` `max_val` `=` $max_val `}` attr-dict
    `:` type($result)
  }];
}

def Torch_BindSymbolicShapeOp : Torch_Op<"bind_symbolic_shape"> {
  let arguments = (ins AnyType:$operand, Variadic<Torch_Implied<"int">>:$shape_symbols,
                       AffineMapAttr:$shape_expressions);
  let assemblyFormat = [{
    $operand `,` `[` $shape_symbols `]` `,` custom<InlineMap>($shape_expressions) attr-dict
    `:` type($operand)
  }];
  let hasVerifier = 1;
}

//===--- Operators with a syntax of their own -------------------------------------------------===//

def Torch_OperatorOp : Torch_Op<"operator"> {
  let summary = "An operator that the producer's dialect did not declare";
  let arguments = (ins StrAttr:$name, Variadic<AnyType>:$operands);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region VariadicRegion<AnyRegion>:$regions);
  let assemblyFormat = [{
    $name `(` $operands `)` attr-dict `:` functional-type($operands, $results) ($regions^)?
  }];
}

def Torch_OperatorTerminatorOp : Torch_Yield<"operator_terminator", "OperatorOp">;

class Torch_Parenthesized<string mnemonic, string types> : Torch_Op<mnemonic> {
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "`(` $values `)` attr-dict " # types;
}

def Torch_PrimPrintOp : Torch_Parenthesized<"prim.Print", "`:` type($values)">;

def Torch_PrimTolistOp
    : Torch_Parenthesized<"prim.tolist", "`:` type($values) `->` type($results)"> {
  let results = (outs Variadic<AnyType>:$results);
}

def Torch_AtenFormatOp
    : Torch_Parenthesized<"aten.format", "`:` type($values) `->` type($result)"> {
  let results = (outs AnyType:$result);
}

def Torch_PrimStoreOp : Torch_Op<"prim.Store"> {
  let arguments = (ins StrAttr:$name, AnyType:$value);
  let assemblyFormat = "$name `,` $value attr-dict `:` type($value)";
}

def Torch_PrimLoadOp : Torch_Op<"prim.Load"> {
  let arguments = (ins StrAttr:$name);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

def Torch_PrimEnterOp : Torch_Op<"prim.Enter"> {
  let arguments = (ins AnyType:$inp);
  let results = (outs Torch_Implied<"none">:$result);
  let assemblyFormat = "$inp attr-dict `:` type($inp)";
}

def Torch_PromoteDtypesOp : Torch_Op<"promote_dtypes"> {
  let arguments = (ins AnyType:$ranks, AnyType:$dtypes);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$ranks `,` $dtypes attr-dict `:` functional-type(operands, results)";
}

def Torch_LinearParamsCreateOp : Torch_Op<"linear_params.create"> {
  let arguments = (ins AnyType:$weight, Optional<AnyType>:$bias);
  let results = (outs Torch_Implied<"LinearParams">:$result);
  let assemblyFormat = "$weight (`,` $bias^)? attr-dict `:` type($weight) (`,` type($bias)^)?";
}

#endif
