"""The verbs and their results. They know no concrete model."""
