"""Flags made from the settings models, so that every default and every help text is written once."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import BaseModel

Command = TypeVar("Command", bound=Callable[..., Any])

_ALIASES = {"strength": ["--lambda"], "regulariser": ["--regularizer"]}


class Numbers(click.ParamType):
    """Whole numbers and inclusive ranges, as in `0,4-7`, or a size, as in `256x224`."""

    name = "numbers"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        numbers: list[int] = []
        for part in re.split(r"[,;x×\s]+", re.sub(r"\s*-\s*", "-", value.strip().lower())):
            match = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part)
            if not match or int(match[2] or match[1]) < int(match[1]):
                self.fail(f"{value!r} is not a list of whole numbers or ranges, such as 0,4-7.", param, ctx)
            numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
        return tuple(numbers)


def _click_type(annotation: Any) -> Any:
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Literal:
        return click.Choice(get_args(annotation), case_sensitive=False)
    return Numbers() if get_origin(annotation) is tuple else annotation


def options_for(*models: type[BaseModel]) -> Callable[[Command], Command]:
    """One flag for each field. A flag that is not given arrives as None."""

    def decorate(command: Command) -> Command:
        for name, field in reversed([item for model in models for item in model.model_fields.items()]):
            flag, default = "--" + name.replace("_", "-"), field.default
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            text = f"{field.description}" + (f"  [default: {shown}]" if shown not in (None, "") else "")
            if field.annotation is bool:
                command = click.option(f"{flag}/--no-{flag[2:]}", name, default=None, help=text)(command)
            else:
                command = click.option(
                    flag, *_ALIASES.get(name, []), name, type=_click_type(field.annotation), help=text
                )(command)
        return command

    return decorate


device_option = click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
settings_option = click.option(
    "--settings", "settings_path", type=Path, help="A settings.toml. Flags override it."
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
