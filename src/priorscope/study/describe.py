"""List the names that a study can use."""

from priorscope.analyses.text import table
from priorscope.core.model import Model

MAX_PER_ARRAY = 30


def describe(model: Model, *, everything: bool = False) -> str:
    """A model's hyperparameters, with their baseline values and valid ranges, and its quantities."""
    space, shown = model.space, None if everything else MAX_PER_ARRAY
    hypers = [
        [space.labels[at], f"{model.theta[at]:.7g}", _valid(model, at)]
        for span in space.spans.values()
        for at in range(space.size)[span][:shown]
    ]
    quantities = [
        [block.label(at), "" if block.name not in model.definition.minor else "only if named"]
        for block in model.quantities.values()
        for at in block.distinct[:shown]
    ]
    count = sum(len(block.distinct) for block in model.quantities.values())
    lines = [
        "Hyperparameters, for [prior], [regions] and [spectra]",
        table(["label", "baseline", "valid"], hypers, "<><", space.size),
        "",
        "Quantities, for statistics and claims such as mean(q) and P(q > 0) >= 0.95",
        table(["label", ""], quantities, "<<", count),
        "",
        "A name without its brackets stands for all its elements.",
        *([] if (len(hypers), len(quantities)) == (space.size, count) else ["Long arrays are cut; --all lists them."]),
        *(f"Note: {note}" for note in model.definition.notes),
    ]
    return "\n".join(lines)


def _valid(model: Model, at: int) -> str:
    space = model.space
    if matrix := space.domains[space.owners[at]].matrix:
        return "positive definite matrix" if matrix == "definite" else "Cholesky factor"
    limits = (("above", space.low[at]), ("below", space.high[at]))
    return " and ".join(f"{side} {limit:g}" for side, limit in limits if abs(limit) < float("inf")) or "any"
