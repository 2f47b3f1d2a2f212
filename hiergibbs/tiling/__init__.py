"""Frames too large for one model, restored in overlapping tiles under shared hyperparameters."""
