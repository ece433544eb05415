"""Turn an unchanged NumPyro model into a priorscope model."""
