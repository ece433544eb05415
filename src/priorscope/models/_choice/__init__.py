"""The multinomial probit, and conjoint analysis with it."""
