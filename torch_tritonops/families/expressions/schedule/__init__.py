"""From an expression to its launches: the skeleton, the tile, and the steps to evaluate."""
