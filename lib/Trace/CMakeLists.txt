rushlight_mlir_library(RushlightTrace
  SOURCES
    Affine.cpp Aliases.cpp Bodies.cpp CoreGraph.cpp Interpreter.cpp Observer.cpp Probes.cpp
    Recording.cpp Rules.cpp TorchRules.cpp TracePass.cpp Unsupported.cpp Values.cpp
    Control/ControlFlowRules.cpp Control/Form.cpp Control/Join.cpp Control/RuntimeControl.cpp
    Control/FlexAttention.cpp Control/RuntimeList.cpp Control/RuntimeListRules.cpp
    Debug/ExposeValues.cpp Debug/Extract.cpp Debug/FiniteChecker.cpp Debug/FlowRecorder.cpp
    Debug/ModelPlace.cpp Debug/PruneModule.cpp Debug/SliceEntry.cpp Debug/SurveyEntry.cpp
    Debug/SurveyProgram.cpp Debug/ValueKeeper.cpp Debug/WriteWatcher.cpp
    Entry/Arguments.cpp Entry/BoundSizes.cpp Entry/EntryFunction.cpp Entry/FlexibleSlot.cpp
    Entry/Literals.cpp Entry/SourceProgram.cpp Entry/State.cpp
    Inlined/Elementwise.cpp Inlined/FloatRules.cpp Inlined/IREERules.cpp
    Inlined/IntegerRules.cpp Inlined/LinalgExtRules.cpp Inlined/LinalgRules.cpp Inlined/LoopNest.cpp
    Inlined/ScfRules.cpp Inlined/Slices.cpp Inlined/TensorRules.cpp
    Onnx/Element.cpp Onnx/Folding.cpp Onnx/OnnxRules.cpp
    Script/ContainerRules.cpp Script/EnvironmentRules.cpp Script/NumberRules.cpp
    Script/ObjectRules.cpp Script/StringRules.cpp
  PRECOMPILE <rushlight/Core/CoreDialect.h> <rushlight/Torch/TorchDialect.h>
  LINKS RushlightCore RushlightOps RushlightSession RushlightTorch
  DEPENDS RushlightCoreGenerated RushlightIREEGenerated RushlightTorchGenerated)
