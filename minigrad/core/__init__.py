"""The contract that every module keeps, and what all modules are made of. Start with `module.py`."""
