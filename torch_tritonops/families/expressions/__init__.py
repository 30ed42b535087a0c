"""Copies, elementwise ops, reductions, norms and losses, which are all one kind of expression.

An op in `ops/` describes its call with the nodes of `nodes.py`. `schedule/` chooses a skeleton and
a tile for any such expression, and the kernel of each skeleton runs it with one evaluator.
"""
