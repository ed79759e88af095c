// RUN: rushlight-opt %s | rushlight-opt | FileCheck %s

// CHECK: @tensors(!torch.tensor, !torch.vtensor, !torch.vtensor<[],si64>, !torch.tensor<[2,?],unk>, !torch.vtensor<*,complex<f16>>, !torch.vtensor<[1],!torch.qint8>)
func.func private @tensors(!torch.tensor, !torch.vtensor<*,unk>, !torch.vtensor<[],si64>, !torch.tensor<[2, ?], unk>, !torch.vtensor<*,complex<f16>>, !torch.vtensor<[1],!torch.qint8>)

// CHECK: @nested(!torch.optional<list<int>>, !torch.tuple<tensor, vtensor<[1],f32>, none>, !torch.tuple<>, !torch.dict<str, nn.Module<"a.B">>)
func.func private @nested(!torch.optional<list<int>>, !torch.tuple<tensor, vtensor<[1],f32>, none>, !torch.tuple<>, !torch.dict<str, nn.Module<"a.B">>)

// CHECK: @nested_with_prefixes(!torch.optional<list<int>>, !torch.tuple<tensor, vtensor<[1],f32>>)
func.func private @nested_with_prefixes(!torch.optional<!torch.list<!torch.int>>, !torch.tuple<!torch.tensor, !torch.vtensor<[1],f32>>)
