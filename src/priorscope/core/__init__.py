"""The model interface: densities, labels, hyperparameters and statistics."""
