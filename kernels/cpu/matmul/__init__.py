"""Matrix products, from the register tile up to the dense layer."""
