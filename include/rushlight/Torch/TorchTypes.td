#ifndef RUSHLIGHT_TORCH_TYPES
#define RUSHLIGHT_TORCH_TYPES

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Torch_Dialect : Dialect {
  let name = "torch";
  let cppNamespace = "::rushlight::torch";
  let summary = "PyTorch programs, in the syntax of torch-mlir";
  let description = [{
    Only ops with a syntax or attributes of their own are declared. All others, the ATen ops among
    them, are unregistered and share the syntax `torch.NAME %a, %b {attrs} : A, B -> R`.
  }];
  let dependentDialects = ["::mlir::func::FuncDialect"];
  let extraClassDeclaration = [{
    ::mlir::Type parseType(::mlir::DialectAsmParser &parser) const override;
    void printType(::mlir::Type type, ::mlir::DialectAsmPrinter &printer) const override;

    std::optional<ParseOpHook> getParseOperationHook(::llvm::StringRef name) const override;
    ::llvm::unique_function<void(::mlir::Operation *, ::mlir::OpAsmPrinter &)>
    getOperationPrinter(::mlir::Operation *op) const override;

  private:
    void registerTypes();
  }];
}

def Torch_OptionalSizes : TypeParameter<"std::optional<::llvm::ArrayRef<int64_t>>", "sizes"> {
  let allocator = "if ($_self) $_dst = $_allocator.copyInto(*$_self);";
}

def Torch_TensorType : TypeDef<Torch_Dialect, "Tensor"> {
  let typeName = "torch.tensor";
  let summary = "`!torch.vtensor`, a value, or `!torch.tensor`, a reference that may be written";
  let description = [{
    There are no sizes when the rank is unknown, and the element type is null when it is `unk`.
  }];
  let parameters = (ins "bool":$isValue, Torch_OptionalSizes:$sizes, "::mlir::Type":$elementType);
  let extraClassDeclaration = [{
    /// The size that is written `?`.
    static constexpr int64_t unknownSize = -1;

    bool isValue() const { return getIsValue(); }

    /// Nothing if the element type is unknown or has no DType.
    std::optional<DType> getDType() const;
  }];
}

def Torch_NamedType : TypeDef<Torch_Dialect, "Named"> {
  let typeName = "torch.named";
  let summary = "Any other type: `int`, `list<int>`, `nn.Module<\"Class\">` and so on";
  let parameters = (ins StringRefParameter<>:$kind,
                        ArrayRefParameter<"::mlir::Type">:$containedTypes,
                        StringRefParameter<>:$className);
  let skipDefaultBuilders = 1;
  let builders = [
    TypeBuilder<(ins "::llvm::StringRef":$kind,
                     CArg<"::llvm::ArrayRef<::mlir::Type>", "{}">:$containedTypes,
                     CArg<"::llvm::StringRef", "{}">:$className), [{
      return Base::get($_ctxt, kind, containedTypes, className);
    }]>
  ];
}

// A type that an op's syntax implies and does not print.
class Torch_Implied<string kind>
    : Type<CPred<"::rushlight::torch::hasKind($_self, \"" # kind # "\")">, "!torch." # kind>,
      BuildableType<"::rushlight::torch::NamedType::get($_builder.getContext(), \"" # kind # "\")">;

#endif
