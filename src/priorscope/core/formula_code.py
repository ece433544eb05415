"""The Python code inside a formula, made to mean what its writer does.

formulaic would read the dot in ``Sepal.Length`` as an attribute and ``yield`` as a keyword, and would work out
``x.mean()`` anew on new rows.
"""

import ast
import keyword
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

# A name in backticks or in Q("..."); a string, which is no name; or a word that follows no bracket.
_NAMES = re.compile(
    r"""`(?P<ticked>[^`]*)`|\bQ\(\s*(["'])(?P<called>.*?)\2|"[^"]*"|'[^']*'|(?P<bare>(?<![\w.)\]])[\w.]+)"""
)
_STAND_IN = re.compile(r"_column_((?:[0-9a-f]{2})*)_")


def _stand_in(name: Any) -> Any:
    is_plain = not isinstance(name, str) or (name.isidentifier() and not keyword.iskeyword(name))
    return name if is_plain else f"_column_{name.encode(errors='surrogatepass').hex()}_"


def hide_names(formula: str, columns: Iterable[Any]) -> str:
    """The formula with a stand-in for each of these columns whose name Python would not take for one."""
    odd = {name: hidden for name in columns if (hidden := _stand_in(name)) is not name}

    def hide(match: re.Match[str]) -> str:
        text = match[0]
        if name := match["ticked"] or match["called"]:
            start, end = (at - match.start() for at in match.span(match.lastgroup or 0))
            return f"{text[:start]}{odd.get(name, name)}{text[end:]}"
        if match["bare"] and not re.match(r"\.?\d|\.$", text):
            # What follows a column's name is a method, as in Sepal.Length.mean().
            parts, is_called = text.split("."), formula.startswith("(", match.end())
            for count in range(len(parts) - is_called, 0, -1):
                if (name := ".".join(parts[:count])) in odd:
                    return ".".join([odd[name], *parts[count:]])
        return text

    return _NAMES.sub(hide, formula)


def with_hidden_names(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame under the names of ``hide_names``."""
    return frame.rename(columns=_stand_in)


def show_names(text: object) -> str:
    """A label or a message from formulaic, in the user's names."""
    return _STAND_IN.sub(lambda hidden: bytes.fromhex(hidden[1]).decode(errors="surrogatepass"), str(text))


def with_fixed_summaries(spec: Any, frame: pd.DataFrame) -> Any:
    """The encoding ``spec``, with each summary of a column, such as ``x.mean()``, held at its value in ``frame``."""
    from formulaic import SimpleFormula, model_matrix
    from formulaic.parser.types import Factor, Term

    def fixed(factor: Any) -> Any:
        is_code = factor.eval_method is Factor.EvalMethod.PYTHON
        return Factor(_fixed_code(factor.expr, frame), eval_method="python") if is_code else factor

    terms = [Term(map(fixed, term.factors)) for term in spec.formula]
    if terms == list(spec.formula):
        return spec
    return model_matrix(SimpleFormula(terms, _ordering="none"), frame, na_action="ignore", context={}).model_spec


def _fixed_code(code: str, frame: pd.DataFrame) -> str:
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.layered_mapping import LayeredMapping
    from formulaic.utils.stateful_transforms import stateful_eval

    tree = ast.parse(re.sub(r"`(\w+)`", r"\1", code), mode="eval").body

    def columns_in(node: ast.AST) -> set[str]:
        return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} & {"Q", *frame.columns}

    def summary(node: ast.AST) -> str | None:
        if not (isinstance(node, ast.Call | ast.Subscript) and columns_in(node)):
            return None
        try:
            value = stateful_eval(ast.unparse(node), LayeredMapping(dict(frame.items()), TRANSFORMS), None, None, None)
        except NameError:
            return None  # it lies inside a lambda or a comprehension
        if not isinstance(value, int | float | np.generic | np.ndarray) or np.shape(value)[:1] == (len(frame),):
            return None
        if (array := np.asarray(value)).dtype.kind not in "biuf" or not np.isfinite(array).all():
            return None
        return f"np.array({array.tolist()})" if array.ndim else repr(array.item())

    class Fix(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            constant = summary(node)
            return self.generic_visit(node) if constant is None else ast.parse(constant, mode="eval").body

    before, after = ast.dump(tree), Fix().generic_visit(tree)
    # formulaic does not see the x in (x / z).clip(0), so such columns are named again beside the code.
    objects = (node.value for node in ast.walk(after) if isinstance(node, ast.Attribute))
    unseen = set().union(*(columns_in(node) for node in objects if not isinstance(node, ast.Name)))
    if unseen := unseen - {"Q"}:
        return f"({ast.unparse(after)}, {', '.join(sorted(unseen))})[0]"
    return code if ast.dump(after) == before else ast.unparse(after)
