"""State space models: linear ones by the Kalman filter, DSGE models among them, and nonlinear ones by particles."""
