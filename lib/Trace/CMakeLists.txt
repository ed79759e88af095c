rushlight_mlir_library(RushlightTrace
  SOURCES Affine.cpp Aliases.cpp Arguments.cpp Bodies.cpp BoundSizes.cpp ContainerRules.cpp
          ControlFlowRules.cpp CoreGraph.cpp Dequantization.cpp Elementwise.cpp EntryFunction.cpp
          EnvironmentRules.cpp FlexibleSlot.cpp FloatRules.cpp Form.cpp
          IREERules.cpp IntegerRules.cpp Interpreter.cpp Join.cpp LinalgExtRules.cpp LinalgRules.cpp
          Literals.cpp LoopNest.cpp NumberRules.cpp ObjectRules.cpp Probes.cpp Rules.cpp
          Recording.cpp
          RuntimeControl.cpp RuntimeList.cpp RuntimeListRules.cpp Slices.cpp SourceProgram.cpp
          State.cpp StringRules.cpp TensorRules.cpp TorchRules.cpp TracePass.cpp Unsupported.cpp
          Values.cpp Observer.cpp
          Debug/ExposeValues.cpp Debug/Extract.cpp Debug/FiniteChecker.cpp Debug/FlowRecorder.cpp
          Debug/PruneModule.cpp Debug/SliceEntry.cpp Debug/SurveyEntry.cpp Debug/SurveyProgram.cpp
          Debug/ValueKeeper.cpp Debug/WriteWatcher.cpp
  LINKS RushlightCore RushlightOps RushlightRuntime RushlightTorch
  DEPENDS RushlightCoreGenerated RushlightIREEGenerated RushlightTorchGenerated)
