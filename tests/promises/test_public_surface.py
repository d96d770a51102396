"""What users' programs rely on. A line may be added to `public_surface.txt`; once released, none may change or go."""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer

import slotlens
from slotlens.cli import app
from slotlens.interop.recording import Recording
from slotlens.store.opening import Stored


def call_form(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty)).replace("PosixPath", "Path")


def python_lines():
    for name in slotlens.__all__:
        value = getattr(slotlens, name)
        yield f"slotlens.{name}" + ("" if value is slotlens.SlotlensError else call_form(value))
    for kind in (slotlens.Tracker, Recording, Stored):
        members = {each.name: None for each in fields(kind)} if is_dataclass(kind) else {}
        for name, member in sorted((members | dict(vars(kind))).items()):
            if not name.startswith("_") or name == "__call__":
                yield f"{kind.__name__}.{name}" + (call_form(member) if inspect.isfunction(member) else "")


def choices_in(kind):
    return (
        get_args(kind)
        if get_origin(kind) is Literal
        else [each for inner in get_args(kind) for each in choices_in(inner)]
    )


def command_lines(command, path="slotlens"):
    for option in command.params:
        names = "/".join([*option.opts, *option.secondary_opts])
        choices = "|".join(choices_in(get_type_hints(command.callback)[option.name]))
        default = "(required)" if option.required else f"= {option.default}"
        yield " ".join(filter(None, [path, names, choices, default]))
    if not command.params:
        yield path
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from command_lines(inner, f"{path} {name}")


def surface():
    return [*python_lines(), *command_lines(typer.main.get_command(app))]


def test_the_public_names_commands_and_options_are_those_pinned():
    assert surface() == Path(__file__).with_name("public_surface.txt").read_text(encoding="utf-8").splitlines()
