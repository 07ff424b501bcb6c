"""Help and usage errors in plain words. Typer's defaults would show Python types and its validator's messages."""

from enum import Enum
from typing import Any, get_args, get_type_hints

import typer
from typer.core import TyperCommand


def _value_type(command: Any, parameter: Any) -> Any:
    """Find the type of one value of a parameter, inside any `| None` or `list[]`."""
    kind = get_type_hints(command.callback).get(parameter.name, bool)
    while get_args(kind):
        kind = get_args(kind)[0]
    return kind


def _choices(kind: Any) -> list[str]:
    return [str(choice.value) for choice in kind] if issubclass(kind, Enum) else []


def _range(parameter: Any) -> str:
    if parameter.min is None:
        return ""
    return f"from {parameter.min} " + ("up" if parameter.max is None else f"to {parameter.max}")


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


class Command(TyperCommand):
    """A command whose help shows each value by its `metavar` or its choices."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(parameter.metavar) for parameter in self.params if _is_argument(parameter))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        for title, is_argument in (("Arguments", True), ("Options", False)):
            if rows := [self._help_row(each) for each in parameters if _is_argument(each) == is_argument]:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _help_row(self, parameter: Any) -> tuple[str, str]:
        if _is_argument(parameter):
            return parameter.metavar.strip("[]"), parameter.help
        kind = _value_type(self, parameter)
        names = ", ".join(parameter.opts + parameter.secondary_opts)
        if kind is bool:
            default = ("on" if parameter.default else "off") if parameter.secondary_opts else None
        else:
            default = f"${parameter.envvar}" if parameter.envvar else parameter.default
        notes = [
            _range(parameter),
            "required" if parameter.required else "" if default is None else f"default: {default}",
        ]
        note = "; ".join(filter(None, notes))
        value = parameter.metavar or "|".join(_choices(kind))
        return f"{names} {value}".rstrip(), f"{parameter.help} [{note}]" if note else parameter.help


def describe_usage_error(error: typer.TyperException) -> str:
    """Say in one line what is wrong with the arguments."""
    if type(error) is typer.BadParameter and error.ctx and error.param:
        kind = _value_type(error.ctx.command, error.param)
        choices = _choices(kind)
        if choices or kind in (int, float):
            number = f"a {'whole ' * (kind is int)}number {_range(error.param)}".rstrip()
            allowed = f"one of: {', '.join(choices)}" if choices else number
            validation: Any = error.__cause__  # pydantic's error, which holds the value
            return f"{error.param.opts[0]} cannot be {validation.errors()[0]['input']}. Give {allowed}"
    message = " ".join(error.format_message().split())
    return f"{message}{'' if message.endswith(('.', '?')) else '.'} See --help"
