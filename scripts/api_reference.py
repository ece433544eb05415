"""Write docs/api.md from the docstrings: ``python scripts/api_reference.py``.

A class's members are listed if the manual uses them. The others are the engine's, and may change.
"""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import griffe

import priorscope as ps

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "api.md"
OPENING = """# API reference

Built from the docstrings by `scripts/api_reference.py`. [Derivatives and surfaces](analyses.md) explains labels,
statistics and the arguments that the verbs share."""


def public(module, kind):
    """The module's public functions or classes, by name."""
    names = sorted(getattr(module, "__all__", None) or vars(module), key=str.lower)
    found = {name: getattr(module, name) for name in names if not name.startswith("_")}
    return {name: entry for name, entry in found.items() if kind(entry) and entry.__module__.startswith("priorscope")}


def call(name, entry):
    signature = inspect.signature(entry)
    arguments = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return name + str(signature.replace(parameters=arguments, return_annotation=signature.empty))


def prose(entry):
    """The docstring in Markdown, with its parameters as a table."""
    parts = []
    for section in griffe.Docstring(inspect.getdoc(entry)).parse("numpy", warnings=False):
        if section.kind == "text":
            parts.append(section.value)
            continue
        names = {}
        for each in section.value:
            names.setdefault(" ".join(each.description.split()).replace("|", r"\|"), []).append(f"`{each.name}`")
        rows = (f"| {', '.join(group)} | {text} |" for text, group in names.items())
        parts.append("\n".join([f"| {section.kind.value.capitalize()} | |", "|---|---|", *rows]))
    return "\n\n".join(parts).replace("``", "`")


def members(cls, manual):
    hidden = ps.Model if issubclass(cls, ps.Model) and cls is not ps.Model else object
    for name, member in inspect.getmembers(cls):
        is_method = inspect.isfunction(member)
        is_own = not name.startswith("_") and not hasattr(hidden, name)
        is_property = isinstance(member, property | cached_property)
        if is_own and (is_method or is_property) and member.__doc__ and re.search(rf"\.{name}\b|`{name}\(", manual):
            yield f"#### `.{call(name, member) if is_method else name}`\n\n{prose(member)}"


def describe(name, entry, manual, *, called=True):
    yield f"### {name}"
    if called:
        yield f"```text\n{textwrap.fill(call(name, entry), 116, subsequent_indent='    ')}\n```"
    yield prose(entry)
    if inspect.isclass(entry):
        yield from members(entry, manual)


def reference():
    manual = " ".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md") if page != PAGE)
    classes = public(ps, inspect.isclass)
    results = {name: cls for name, cls in classes.items() if hasattr(cls, "save")}
    sections = [
        ("Functions", "ps", public(ps, inspect.isfunction), True),
        (
            "Models and samplers of your own",
            "ps",
            {name: classes[name] for name in classes if name not in results},
            True,
        ),
        ("Results", "ps", results, False),
        ("Built-in models", "ps.models", public(ps.models, inspect.isfunction), True),
        ("What built-in models add", "ps.models", public(ps.models, inspect.isclass), False),
        ("Data", "ps.datasets", public(ps.datasets, inspect.isfunction), True),
    ]
    index, parts = ["| | |", "|---|---|"], []
    for title, prefix, entries, called in sections:
        links = (f"[{name}](#{prefix.replace('.', '')}{name.lower()})" for name in entries)
        # A result has its verb's name but for the case, so only the sections that can be called are indexed by name.
        anchor = title.lower().replace(" ", "-")
        index.append(f"| [{title}](#{anchor}) | {', '.join(links if called else entries)} |")
        parts.append(f"## {title}")
        for name, entry in entries.items():
            parts += describe(f"{prefix}.{name}", entry, manual, called=called)
    return "\n\n".join([OPENING, "\n".join(index), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
