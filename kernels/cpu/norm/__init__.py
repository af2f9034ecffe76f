"""BatchNorm, GroupNorm, InstanceNorm, LayerNorm and RMSNorm."""
