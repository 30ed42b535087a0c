"""What every family shares: operands, loops, tiles, plans and op records. It needs no GPU."""
