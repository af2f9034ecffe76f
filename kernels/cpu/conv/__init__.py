"""Sliding windows: direct, depthwise and Winograd convolution, and pooling."""
