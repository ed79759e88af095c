// A small GPT-style language model: two layers of causal attention and a GELU MLP. It takes 32
// tokens and gives the logits of the next one, over a vocabulary of 64.
//
//   rushlight run examples/transformer.mlir --random-weights --random-inputs
//
// The weights are not in this file. Each `dense_resource<KEY>` is looked up in the files given with
// --parameters, or made up by --random-weights.

!tokens = !torch.vtensor<[32],si64>
!hidden = !torch.vtensor<[32,128],f32>
!logits = !torch.vtensor<[64],f32>
!gain = !torch.vtensor<[128],f32>
// Four heads of 32 features each.
!heads = !torch.vtensor<[4,32,32],f32>
!scores = !torch.vtensor<[4,32,32],f32>
// As in torch.nn.Linear, a matrix is [outputs, inputs].
!square = !torch.vtensor<[128,128],f32>
!up = !torch.vtensor<[512,128],f32>
!down = !torch.vtensor<[128,512],f32>
!vocabulary = !torch.vtensor<[64,128],f32>

func.func @forward(%tokens: !tokens) -> !logits {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int-1 = torch.constant.int -1

  %table = torch.vtensor.literal(dense_resource<token_embedding> : tensor<64x128xf32>) : !vocabulary
  %positions = torch.vtensor.literal(dense_resource<position_embedding> : tensor<32x128xf32>) : !hidden
  %words = torch.aten.embedding %table, %tokens, %int-1, %false, %false : !vocabulary, !tokens, !torch.int, !torch.bool, !torch.bool -> !hidden
  %x0 = torch.aten.add.Tensor %words, %positions, %int1 : !hidden, !hidden, !torch.int -> !hidden

  %attention_norm0 = torch.vtensor.literal(dense_resource<layers.0.attention_norm> : tensor<128xf32>) : !gain
  %query0 = torch.vtensor.literal(dense_resource<layers.0.query> : tensor<128x128xf32>) : !square
  %key0 = torch.vtensor.literal(dense_resource<layers.0.key> : tensor<128x128xf32>) : !square
  %value0 = torch.vtensor.literal(dense_resource<layers.0.value> : tensor<128x128xf32>) : !square
  %output0 = torch.vtensor.literal(dense_resource<layers.0.output> : tensor<128x128xf32>) : !square
  %attended0 = call @attention(%x0, %attention_norm0, %query0, %key0, %value0, %output0) : (!hidden, !gain, !square, !square, !square, !square) -> !hidden
  %mlp_norm0 = torch.vtensor.literal(dense_resource<layers.0.mlp_norm> : tensor<128xf32>) : !gain
  %up0 = torch.vtensor.literal(dense_resource<layers.0.up> : tensor<512x128xf32>) : !up
  %down0 = torch.vtensor.literal(dense_resource<layers.0.down> : tensor<128x512xf32>) : !down
  %x1 = call @mlp(%attended0, %mlp_norm0, %up0, %down0) : (!hidden, !gain, !up, !down) -> !hidden

  %attention_norm1 = torch.vtensor.literal(dense_resource<layers.1.attention_norm> : tensor<128xf32>) : !gain
  %query1 = torch.vtensor.literal(dense_resource<layers.1.query> : tensor<128x128xf32>) : !square
  %key1 = torch.vtensor.literal(dense_resource<layers.1.key> : tensor<128x128xf32>) : !square
  %value1 = torch.vtensor.literal(dense_resource<layers.1.value> : tensor<128x128xf32>) : !square
  %output1 = torch.vtensor.literal(dense_resource<layers.1.output> : tensor<128x128xf32>) : !square
  %attended1 = call @attention(%x1, %attention_norm1, %query1, %key1, %value1, %output1) : (!hidden, !gain, !square, !square, !square, !square) -> !hidden
  %mlp_norm1 = torch.vtensor.literal(dense_resource<layers.1.mlp_norm> : tensor<128xf32>) : !gain
  %up1 = torch.vtensor.literal(dense_resource<layers.1.up> : tensor<512x128xf32>) : !up
  %down1 = torch.vtensor.literal(dense_resource<layers.1.down> : tensor<128x512xf32>) : !down
  %x2 = call @mlp(%attended1, %mlp_norm1, %up1, %down1) : (!hidden, !gain, !up, !down) -> !hidden

  %final_norm = torch.vtensor.literal(dense_resource<final_norm> : tensor<128xf32>) : !gain
  %head = torch.vtensor.literal(dense_resource<head> : tensor<64x128xf32>) : !vocabulary
  %normed = call @normalize(%x2, %final_norm) : (!hidden, !gain) -> !hidden
  %last = torch.aten.select.int %normed, %int0, %int-1 : !hidden, !torch.int, !torch.int -> !torch.vtensor<[128],f32>
  %logits = torch.aten.linear %last, %head, %none : !torch.vtensor<[128],f32>, !vocabulary, !torch.none -> !logits
  return %logits : !logits
}

// x + output(softmax(q k^T / sqrt(32)) v), where no token attends to a later one.
func.func private @attention(%x: !hidden, %gain: !gain, %query: !square, %key: !square, %value: !square, %output: !square) -> !hidden {
  %none = torch.constant.none
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %int32 = torch.constant.int 32
  %int128 = torch.constant.int 128
  %scale = torch.constant.float 0.17677669529663687
  %minus_infinity = torch.constant.float 0xFFF0000000000000

  %normed = call @normalize(%x, %gain) : (!hidden, !gain) -> !hidden
  %q = call @project(%normed, %query) : (!hidden, !square) -> !heads
  %k = call @project(%normed, %key) : (!hidden, !square) -> !heads
  %v = call @project(%normed, %value) : (!hidden, !square) -> !heads

  %steps = torch.aten.arange %int32, %none, %none, %none, %none : !torch.int, !torch.none, !torch.none, !torch.none, !torch.none -> !tokens
  %rows = torch.aten.unsqueeze %steps, %int1 : !tokens, !torch.int -> !torch.vtensor<[32,1],si64>
  %is_later = torch.aten.gt.Tensor %steps, %rows : !tokens, !torch.vtensor<[32,1],si64> -> !torch.vtensor<[32,32],i1>

  %kt = torch.aten.transpose.int %k, %int1, %int2 : !heads, !torch.int, !torch.int -> !heads
  %products = torch.aten.matmul %q, %kt : !heads, !heads -> !scores
  %scaled = torch.aten.mul.Scalar %products, %scale : !scores, !torch.float -> !scores
  %masked = torch.aten.masked_fill.Scalar %scaled, %is_later, %minus_infinity : !scores, !torch.vtensor<[32,32],i1>, !torch.float -> !scores
  %shares = torch.aten.softmax.int %masked, %int2, %none : !scores, !torch.int, !torch.none -> !scores
  %mixed = torch.aten.matmul %shares, %v : !scores, !heads -> !heads

  %by_token = torch.aten.transpose.int %mixed, %int0, %int1 : !heads, !torch.int, !torch.int -> !torch.vtensor<[32,4,32],f32>
  %shape = torch.prim.ListConstruct %int32, %int128 : (!torch.int, !torch.int) -> !torch.list<int>
  %joined = torch.aten.reshape %by_token, %shape : !torch.vtensor<[32,4,32],f32>, !torch.list<int> -> !hidden
  %change = torch.aten.linear %joined, %output, %none : !hidden, !square, !torch.none -> !hidden
  %sum = torch.aten.add.Tensor %x, %change, %int1 : !hidden, !hidden, !torch.int -> !hidden
  return %sum : !hidden
}

// Multiplies by a matrix, and splits the result into [head, token, feature].
func.func private @project(%x: !hidden, %matrix: !square) -> !heads {
  %none = torch.constant.none
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %int4 = torch.constant.int 4
  %int32 = torch.constant.int 32
  %flat = torch.aten.linear %x, %matrix, %none : !hidden, !square, !torch.none -> !hidden
  %shape = torch.prim.ListConstruct %int32, %int4, %int32 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %split = torch.aten.view %flat, %shape : !hidden, !torch.list<int> -> !torch.vtensor<[32,4,32],f32>
  %heads = torch.aten.transpose.int %split, %int0, %int1 : !torch.vtensor<[32,4,32],f32>, !torch.int, !torch.int -> !heads
  return %heads : !heads
}

// x + down(gelu(up(x))).
func.func private @mlp(%x: !hidden, %gain: !gain, %up: !up, %down: !down) -> !hidden {
  %none = torch.constant.none
  %int1 = torch.constant.int 1
  %approximate = torch.constant.str "none"
  %normed = call @normalize(%x, %gain) : (!hidden, !gain) -> !hidden
  %wide = torch.aten.linear %normed, %up, %none : !hidden, !up, !torch.none -> !torch.vtensor<[32,512],f32>
  %active = torch.aten.gelu %wide, %approximate : !torch.vtensor<[32,512],f32>, !torch.str -> !torch.vtensor<[32,512],f32>
  %change = torch.aten.linear %active, %down, %none : !torch.vtensor<[32,512],f32>, !down, !torch.none -> !hidden
  %sum = torch.aten.add.Tensor %x, %change, %int1 : !hidden, !hidden, !torch.int -> !hidden
  return %sum : !hidden
}

// Layer norm without a bias.
func.func private @normalize(%x: !hidden, %gain: !gain) -> !hidden {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %int128 = torch.constant.int 128
  %epsilon = torch.constant.float 1.0e-05
  %shape = torch.prim.ListConstruct %int128 : (!torch.int) -> !torch.list<int>
  %normed = torch.aten.layer_norm %x, %shape, %gain, %none, %epsilon, %false : !hidden, !torch.list<int>, !gain, !torch.none, !torch.float, !torch.bool -> !hidden
  return %normed : !hidden
}
