#ifndef RUSHLIGHT_CORE_BASE
#define RUSHLIGHT_CORE_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Core_Dialect : Dialect {
  let name = "core";
  let cppNamespace = "::rushlight::core";
  let summary = "Pure, ranked, typed primitives, and the kernels that they fuse into";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Core_Op<string mnemonic, list<Trait> traits = []> : Op<Core_Dialect, mnemonic, traits>;

def Core_Tensor : TypeDef<Core_Dialect, "Tensor"> {
  let mnemonic = "tensor";
  let summary = "tensor";
  let description = [{ `!core.tensor<[4, "16*s0"], f32>`. Equal sizes mean equal types. }];
  let parameters = (ins ArrayRefParameter<"::rushlight::SymInt">:$sizes,
                        "::rushlight::DType":$DType);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return getSizes().size(); }
    Shape getShape() const { return getSizes().vec(); }
    SymInt getElementCount() const { return product(getShape()); }
    SymInt getByteCount() const { return getElementCount() * getByteSize(getDType()); }
    TensorType with(::llvm::ArrayRef<SymInt> sizes) const {
      return get(getContext(), sizes, getDType());
    }
    TensorType with(DType dtype) const { return get(getContext(), getSizes(), dtype); }
  }];
}

// An attribute that holds one C++ value, which ops take and give directly.
class Core_ValueAttr<string name, string attrMnemonic, string heldType>
    : AttrDef<Core_Dialect, name> {
  let mnemonic = attrMnemonic;
  let parameters = (ins heldType:$value);
  let hasCustomAssemblyFormat = 1;
  let returnType = heldType;
  let convertFromStorage = "$_self.getValue()";
  let constBuilderCall = "::rushlight::core::" # name # "Attr::get($_builder.getContext(), $0)";
}

def Core_Size : Core_ValueAttr<"Size", "size", "::rushlight::SymInt">;
def Core_MapKind : Core_ValueAttr<"MapKind", "map", "::rushlight::MapKind">;
def Core_Combiner : Core_ValueAttr<"Combiner", "combiner", "::rushlight::Combiner">;
def Core_ConvolutionKind
    : Core_ValueAttr<"ConvolutionKind", "convolution", "::rushlight::ConvolutionKind">;
def Core_BlockFormat : Core_ValueAttr<"BlockFormat", "blocks", "::rushlight::BlockFormat">;
def Core_Sizes : Core_ValueAttr<"Sizes", "sizes", "::llvm::ArrayRef<::rushlight::SymInt>"> {
  let parameters = (ins ArrayRefParameter<"::rushlight::SymInt">:$value);
}

def Core_Message : AttrDef<Core_Dialect, "Message"> {
  let mnemonic = "message";
  let summary = "The text of a run-time error, with a `{}` for each value";
  let parameters = (ins StringRefParameter<>:$pattern, "SizesAttr":$values);
  let assemblyFormat = "`<` $pattern `,` $values `>`";
}

#endif
