"""From a chain of held calls to one expression, and so to one kernel.

`chain.py` reads the calls, `index_maps.py` follows a view from one call to another,
`composition.py` puts each call's nodes in the place of the loads of its results, and `groups.py`
chooses the calls that share a kernel. `updates.py` does all that for calls on lists of tensors.
"""
