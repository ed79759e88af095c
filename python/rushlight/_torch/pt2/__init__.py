"""Reads the files of `torch.export.save`, and runs no code from them.

`torch.export.load` trusts its file: it unpickles records, evaluates sizes and guards, calls any
function and imports any module that is named, and pastes names into Python source. So it is not
used. `archive.py` reads the records, `screening.py` makes a copy of the graph that is safe to give
to PyTorch, and `reading.py` puts back the names once PyTorch is done with it.
"""
