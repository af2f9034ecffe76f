"""Chains of element-by-element ops in one pass, with no compiling for each chain."""
