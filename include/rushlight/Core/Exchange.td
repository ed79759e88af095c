// What passes between the ranks among which a program is split.
#ifndef RUSHLIGHT_CORE_EXCHANGE
#define RUSHLIGHT_CORE_EXCHANGE

include "rushlight/Core/Control.td"

def Core_ExchangeOp : Core_Op<"exchange"> {
  let summary = "Sends parts of the inputs and receives the results, all at once";
  let description = [{
    Message i is `lengths[i]` bytes, `offsets[i]` bytes into tensor `tensors[i]`, counting the
    inputs and then the results. It goes to or comes from rank `peers[i]`, which may be this one.
    All ranks give an exchange the same `number`, and reach those that they have in its order.
  }];
  let arguments = (ins I64Attr:$number, Variadic<Core_Tensor>:$inputs, DenseI64ArrayAttr:$tensors,
                       DenseI64ArrayAttr:$peers, Core_Sizes:$offsets, Core_Sizes:$lengths);
  let results = (outs Variadic<Core_Tensor>:$outputs);
  let assemblyFormat = !strconcat(
      "$number `(` $inputs `)` `tensors` $tensors `+` $offsets `lengths` $lengths `peers` $peers ",
      withAllTypes);
}

#endif
