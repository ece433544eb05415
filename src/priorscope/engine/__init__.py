"""From a model, a batch of priors and statistics to values, Jacobians, errors and a status."""
