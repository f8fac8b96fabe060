"""The operators: DCO with its blocks, and its rivals. Each has a typed config of its own."""
