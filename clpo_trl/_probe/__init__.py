"""A preview of what CLPO would do with a model and its data, with no training."""
