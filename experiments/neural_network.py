"""Networks with one hidden layer of logistic units, as a rival to the emulators."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

STEPS = 500  # of L-BFGS


def _output(weights, units, x):
    return (jax.nn.sigmoid((2 * x - 1) @ weights["inner"] + weights["bias"]) * units) @ weights["outer"] + weights[
        "mean"
    ]


@jax.jit
def _train_and_predict(weights, units, x, y, new):
    def loss(weights):
        return jnp.mean((_output(weights, units, x) - y) ** 2)

    def step(_, carry):
        weights, state = carry
        value, slope = optax.value_and_grad_from_state(loss)(weights, state=state)
        updates, state = solver.update(slope, state, weights, value=value, grad=slope, value_fn=loss)
        return optax.apply_updates(weights, updates), state

    solver = optax.lbfgs()
    return _output(jax.lax.fori_loop(0, STEPS, step, (weights, solver.init(weights)))[0], units, new)


def predict_with_networks(x, y, new, widths, starts):
    """Predictions at ``new``, a row for each width and random start. ``x`` and ``new`` lie in the unit cube."""
    random, widest, rows = np.random.default_rng(0), max(widths), []
    shapes = {"inner": (x.shape[1], widest), "bias": (widest,), "outer": (widest,), "mean": ()}
    with jax.enable_x64(True):
        for width in np.repeat(widths, starts):
            weights = {name: random.uniform(-0.7, 0.7, shape) for name, shape in shapes.items()}
            # A narrower network has its last units switched off, so one compilation serves all widths.
            rows.append(_train_and_predict(weights, np.arange(widest) < width, x, (y - y.mean()) / y.std(), new))
        return y.mean() + y.std() * np.array(rows)
