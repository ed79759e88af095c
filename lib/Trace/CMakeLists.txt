rushlight_mlir_library(RushlightTrace
  SOURCES Affine.cpp Arguments.cpp BoundSizes.cpp ContainerRules.cpp ControlFlowRules.cpp
          CoreGraph.cpp Elementwise.cpp EntryFunction.cpp FloatRules.cpp IREERules.cpp
          IntegerRules.cpp Interpreter.cpp LinalgExtRules.cpp LinalgRules.cpp Literals.cpp
          LoopNest.cpp NumberRules.cpp ObjectRules.cpp Probes.cpp Rules.cpp Slices.cpp
          SourceProgram.cpp State.cpp StringRules.cpp TensorRules.cpp TorchRules.cpp
          TracePass.cpp Unsupported.cpp Values.cpp
  LINKS RushlightCore RushlightOps RushlightRuntime RushlightTorch
  DEPENDS RushlightCoreGenerated RushlightIREEGenerated RushlightTorchGenerated)
