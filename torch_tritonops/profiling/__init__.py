"""What a program gains, by the clock and by `torch.profiler`."""
