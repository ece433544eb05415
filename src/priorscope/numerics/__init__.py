"""Pure JAX samplers and estimators. Nothing here knows a label or a model."""
