// Causal attention of 32 query heads that share 8 heads of keys and values, at any length.
!queries = !torch.vtensor<[1,32,?,128],f16>
!keys = !torch.vtensor<[1,8,?,128],f16>

func.func @forward(%q: !queries, %k: !keys, %v: !keys) -> !queries attributes {torch.assume_strict_symbolic_shapes} {
  %tokens = torch.symbolic_int "s0" {min_val = 2, max_val = 131072} : !torch.int
  torch.bind_symbolic_shape %q, [%tokens], affine_map<()[s0] -> (1, 32, s0, 128)> : !queries
  torch.bind_symbolic_shape %k, [%tokens], affine_map<()[s0] -> (1, 8, s0, 128)> : !keys
  torch.bind_symbolic_shape %v, [%tokens], affine_map<()[s0] -> (1, 8, s0, 128)> : !keys
  %none = torch.constant.none
  %dropout = torch.constant.float 0.0
  %true = torch.constant.bool true
  %0 = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %dropout, %true, %none, %true
      : !queries, !keys, !keys, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !queries
  return %0 : !queries
}
