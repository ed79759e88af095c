#pragma once

namespace rushlight::python {

/// Makes an Error that reaches Python a `rushlight.Error`, in both extensions.
void translateErrors();

} // namespace rushlight::python
