"""Rewrite the parts of the manual that follow from the code. `make docs` runs this, and a test checks the result.

Such a part lies between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import typer

import slotlens
from docs import result_tables
from slotlens.cli import app
from slotlens.compslot.recipe import CompslotRecipe
from slotlens.data.datasets.registry import DATASETS
from slotlens.reports.page.terms import TERMS
from slotlens.reports.style.style_file import StyleFile
from slotlens.settings import Settings, settings_classes
from slotlens.studies.study_file import StudyFile
from slotlens.training.recipe import Recipe
from slotlens.training.recipe_validation import with_strategy_tables

DOCS = Path(__file__).parent
REGION = re.compile(r"(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
FILLED_IN = "filled in when the recipe is read"
"""A key whose docstring says this is slotlens's own record, and no setting."""
SHARES_COMMAND_OPTIONS = ("extract",)
"""The public functions whose many parameters are described in the table of the command of the same name."""
NEVER_CONSTRUCTED = ("Results", "SlotlensError")
"""The public classes that are shown without a signature."""
ENTRY_HEADINGS = {"Parameters": "Argument", "Attributes": "Attribute", "Methods": "Method"}
"""The sections of a NumPy-style docstring that become tables, with the heading of their first column."""


# Markdown


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def code_list(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def choices_in(annotation: Any) -> list[Any]:
    """Return the values of every `Literal` in a type annotation."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices_in(argument)]


def with_choices(meaning: str, annotation: Any) -> str:
    """Add the allowed values to a sentence that does not name them all."""
    choices = choices_in(annotation)
    if len(choices) < 2 or all(f"`{choice}`" in meaning for choice in choices):
        return meaning
    return f"{meaning} The choices are {code_list(choices[:-1])} and `{choices[-1]}`."


@cache
def attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the string that follows each annotated attribute in the source of a class."""
    try:
        body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    except (OSError, TypeError):  # a class that was built in C, or at run time
        return {}
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


# Commands


def command_sections(command: Any, path: str) -> Iterator[str]:
    """Yield a section for the command, or for each of its subcommands. `path` is the command as it is typed."""
    if hasattr(command, "commands"):
        for name, subcommand in command.commands.items():
            yield from command_sections(subcommand, f"{path} {name}")
        return
    annotations = get_type_hints(command.callback)
    rows = []
    for option in command.params:
        if not option.help:
            raise ValueError(f"{path}: {option.name} has no help.")
        meaning = with_choices(option.help, annotations[option.name])
        rows.append([code_list(option_spellings(option)), option_default(option), meaning])
    yield f"### {path}\n\n{command.help}\n\n{markdown_table(['Option', 'Default', 'Meaning'], rows)}"


def option_spellings(option: Any) -> list[str]:
    if option.param_type_name == "argument":
        return [option.metavar or option.name.upper()]
    if option.secondary_opts:
        return [*option.opts, *option.secondary_opts]
    return [f"{flag} {option.metavar or ''}".strip() for flag in option.opts]


def option_default(option: Any) -> str:
    if isinstance(option.show_default, str):
        return option.show_default
    return {"None": "", "False": "", "True": "on"}.get(str(option.default), f"`{option.default}`")


# Public names


class Entry(NamedTuple):
    """One entry of a NumPy-style section: `name : type`, with its description indented below."""

    name: str
    type: str
    description: str


def split_sections(docstring: str) -> dict[str, str]:
    """Return the sections of a NumPy-style docstring by their headings. The text before the first has none."""
    summary, *rest = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return {"": summary.strip()} | {
        heading: text.strip("\n") for heading, text in zip(rest[::2], rest[1::2], strict=True)
    }


def parse_entries(section: str) -> list[Entry]:
    entries = []
    for block in re.split(r"\n+(?=\S)", section):
        header, _, description = block.partition("\n")
        name, _, type_ = header.partition(" : ")
        entries.append(Entry(name, type_, " ".join(description.split())))
    return entries


def render_text(text: str) -> str:
    """Fence the examples in a docstring's text. Each runs from `>>>` to the next blank line."""
    text = re.sub(r" +# doctest: .*", "", text)
    return re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE) + "\n"


def render_entries(heading: str, entries: Sequence[Entry]) -> str:
    names = [code_list(entry.name.split(", ")) if heading != "Methods" else f"`{entry.name}`" for entry in entries]
    if not any(entry.type for entry in entries):
        rows = [[name, entry.description] for name, entry in zip(names, entries, strict=True)]
        return markdown_table([ENTRY_HEADINGS[heading], "Meaning"], rows)
    rows = [[name, entry.type, entry.description] for name, entry in zip(names, entries, strict=True)]
    return markdown_table([ENTRY_HEADINGS[heading], "Type", "Meaning"], rows)


def render_parameters(name: str, entries: Sequence[Entry]) -> list[str]:
    """Tabulate a function's parameters. For a long list, leave out those that only repeat its command's help."""
    if name not in SHARES_COMMAND_OPTIONS:
        return [render_entries("Parameters", entries)]
    help_texts = {option.name: option.help for option in typer.main.get_command(app).commands[name].params}
    repeated = [
        entry for entry in entries if entry.name in help_texts and entry.description.startswith(help_texts[entry.name])
    ]
    return [
        render_entries("Parameters", [entry for entry in entries if entry not in repeated]),
        f"The other arguments are the options of [`slotlens {name}`](#slotlens-{name}). "
        f"`help(slotlens.{name})` gives their types.\n",
    ]


def render_outcome(heading: str, entry: Entry) -> str:
    """Render an entry of Returns, Yields or Raises as a paragraph."""
    subject = f"`{entry.name}`, {entry.type}" if entry.type else entry.name
    return f"**{heading}** {subject}. {entry.description}".rstrip() + "\n"


def render_signature(name: str, value: Any) -> str:
    signature = inspect.signature(value)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    call = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    call = re.sub(r"PosixPath\((.*?)\)", r"\1", call).replace("<factory>", "{}")
    return textwrap.fill(name + call, 110, initial_indent=" " * 4, subsequent_indent=" " * 8) + "\n"


def public_name_section(name: str) -> str:
    """Render a public function or class from its signature and its NumPy-style docstring."""
    value = getattr(slotlens, name)
    parts = [f"### slotlens.{name}\n"]
    if name not in NEVER_CONSTRUCTED:
        parts.append(render_signature(name, value))
    for heading, text in split_sections(inspect.getdoc(value)).items():
        if heading == "Parameters":
            if name not in NEVER_CONSTRUCTED:
                parts += render_parameters(name, parse_entries(text))
        elif heading in ENTRY_HEADINGS:
            parts.append(render_entries(heading, parse_entries(text)))
        elif heading in ("Returns", "Yields", "Raises"):
            parts += [render_outcome(heading, entry) for entry in parse_entries(text)]
        else:
            parts.append(render_text(text))
    return "\n".join(parts)


# Settings


def find_docstring(cls: type, key: str) -> tuple[type | None, str]:
    """Return the nearest class that describes a key, and its description."""
    for owner in cls.__mro__:
        if owner.__module__.startswith("slotlens") and key in attribute_docstrings(owner):
            return owner, attribute_docstrings(owner)[key]
    return None, ""


def table_sections(
    cls: type[Settings], title: str, prefix: str, described: set[Any], about: str = "", defaults: Any = None
) -> list[str]:
    """Describe a TOML table, and then the tables inside it.

    `prefix` is the table's dotted path. A key that is already in `described` gets only its default. `defaults` is the
    value that the enclosing table gives this one, if that differs from the defaults of its class.
    """
    rows, repeated_keys, inner_tables = [], [], []
    for key, field in cls.model_fields.items():
        owner, meaning = find_docstring(cls, key)
        if FILLED_IN in meaning:
            continue
        default = getattr(defaults, key) if isinstance(defaults, cls) else field.get_default(call_default_factory=True)
        if settings_classes(field.annotation):
            inner_tables.append((prefix + key, field.annotation, meaning, default))
            continue
        if not meaning:
            raise ValueError(f"{cls.__name__}.{key} has no docstring.")
        value = "" if field.is_required() or default is None else json.dumps(default)
        if (owner, key) in described:
            repeated_keys.append(f"{key} = {value}" if value else key)
        else:
            rows.append([f"`{key}`", value and f"`{value}`", with_choices(meaning, field.annotation)])
        described.add((owner, key))

    parts = [f"### {title}\n"]
    if about:
        parts.append(f"{about}\n")
    if rows:
        parts.append(markdown_table(["Key", "Default", "Meaning"], rows))
    if repeated_keys:
        parts.append(f"These keys mean the same as above: {code_list(repeated_keys)}.\n")
    sections = ["\n".join(parts)] if rows or repeated_keys else []
    for path, annotation, meaning, default in inner_tables:
        sections += inner_table_sections(path, annotation, described, meaning, default)
    return sections


def inner_table_sections(path: str, annotation: Any, described: set[Any], about: str, default: Any) -> Iterator[str]:
    """Describe each kind of table that a key can hold. Only the first gets the key's own description, `about`."""
    if get_origin(annotation) is dict:
        path += ".NAME"
    heading = f"`[[{path}]]`" if get_origin(annotation) is list else f"`[{path}]`"
    for index, cls in enumerate(settings_classes(annotation)):
        data_names = " and ".join(name for name, data_class in DATASETS.items() if data_class is cls)
        title = f"{heading} for {data_names}" if data_names else heading
        yield from table_sections(cls, title, f"{path}.", described, "" if index else about, default)


def settings_reference() -> str:
    files = {
        "slot model's recipe": with_strategy_tables(Recipe),
        "CompSLOT recipe": CompslotRecipe,
        "study": StudyFile,
        "style file": StyleFile,
    }
    parts, described = [], set()
    for name, cls in files.items():
        parts += [f"## A {name}\n", *table_sections(cls, f"The top of a {name}", "", described)]
    return "\n".join(parts)


# Other tables


def glossary(current: str) -> str:
    """Update the terms that a report's page explains, and keep the manual's other terms as they are in `current`."""
    terms = dict(re.findall(r"^\| \*\*(.+?)\*\* \| (.+) \|$", current, re.MULTILINE))
    terms |= {term.name: term.meaning for term in TERMS}
    return markdown_table(["Term", "Meaning"], [[f"**{name}**", terms[name]] for name in sorted(terms, key=str.lower)])


def with_timings(current: str, file: str, formats: dict[str, str]) -> str:
    """Fill in a table's timings from a benchmark's stored results. `formats` words each column from a row's results.

    A row is found by the name in its first cell. Its other cells, and rows without a name, stay as they are.
    The keys of a row that was timed at two sizes end in _1x and _10x.
    """
    results = json.loads((DOCS.parent / "benchmarks" / file).read_text(encoding="utf-8"))
    heading, rule, *lines = current.strip().splitlines()
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in (heading, *lines))
    for cells in rows:
        if name := cells[0].strip("`"):
            rounded = {
                key + size: f"{float(f'{value:.3g}'):g}"
                for size in ("", "_1x", "_10x")
                for key, value in results.get(name + size, {}).items()
            }
            for column, template in formats.items():
                try:
                    cells[header.index(column)] = template.format_map(rounded)
                except KeyError:  # not timed yet
                    cells[header.index(column)] = ""
    return "\n".join([heading, rule, *(f"| {' | '.join(cells)} |".replace("|  ", "| ") for cells in rows), ""])


PARTS: dict[str, Callable[[str], str]] = {
    "commands": lambda _: "\n".join(command_sections(typer.main.get_command(app), "slotlens")),
    "functions": lambda _: "\n".join(map(public_name_section, sorted(slotlens.__all__, key=str.lower))),
    "settings": lambda _: settings_reference(),
    "glossary": glossary,
    "recipe_scores": lambda _: markdown_table(*result_tables.recipe_scores()),
    "rival_scores": lambda _: markdown_table(*result_tables.rival_scores()),
    "dinosaur_scores": lambda _: markdown_table(*result_tables.dinosaur_scores()),
    "gains": lambda _: markdown_table(*result_tables.compslot_gains()),
    "command_timings": lambda current: with_timings(
        current, "commands.json", {"Time": "{seconds} s", "Memory": "{gigabytes} GB"}
    ),
    "scaled_timings": lambda current: with_timings(
        current,
        "commands.json",
        {"Takes": "{seconds_1x} s, {gigabytes_1x} GB", "At ten times": "{seconds_10x} s, {gigabytes_10x} GB"},
    ),
    "benchmark_timings": lambda current: with_timings(
        current,
        "results.json",
        {"Its time": "{baseline_seconds} s", "Ours": "{our_seconds} s", "Speed-up": "{speedup}\N{MULTIPLICATION SIGN}"},
    ),
    "claims": lambda _: (DOCS.parent / "reports/claims.md").read_text(encoding="utf-8"),
}
"""For each generated part, a function from its current text to its new one."""


def regenerated(page: str) -> str:
    return REGION.sub(lambda part: f"{part[1]}{PARTS[part[2]](part[3])}\n{part[4]}", page)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
