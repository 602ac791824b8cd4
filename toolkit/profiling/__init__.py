"""Timing, analyses of cost, and reports. Needs no PyTorch."""
