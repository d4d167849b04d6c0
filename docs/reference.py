"""Regenerates cli.md from the commands themselves: python docs/reference.py"""

from pathlib import Path

import click

from napari_mcmr.app.cli import mcmr
from napari_mcmr.data.settings import Settings

INTRODUCTION = """# Command line

The exit status is 0, or 2 with one sentence on standard error for input that cannot be used. Ctrl-C leaves
nothing half-written.

## Settings

Each is a flag of `correct`, `batch` and `evaluate`, a keyword of `napari_mcmr.correct`, and a key of
`settings.toml`. Those from `kind` to `mask` are keywords of `read` instead, and flags of `view` and
`info` too.

| Flag | Default | |
| --- | --- | --- |
"""


def _row(option):
    text, _, default = (option.help or "").partition("  [default: ")
    choices = " " + ", ".join(option.type.choices) if isinstance(option.type, click.Choice) else ""
    default = default.rstrip("]") or (option.default if isinstance(option.default, str) else "")
    flags = ", ".join(f"`{flag}`" for flag in option.opts)
    return f"| {flags}{choices} | {default} | {text} |\n"


def page():
    settings = {name for _, stage in Settings() for name in type(stage).model_fields}
    text = INTRODUCTION + "".join(_row(p) for p in mcmr.commands["correct"].params if p.name in settings)
    for name, group in mcmr.commands.items():
        for own, command in getattr(group, "commands", {"": group}).items():
            usage = " ".join([name, own, *command.collect_usage_pieces(click.Context(command))[1:]])
            text += f"\n## {' '.join(usage.split())}\n\n{command.help.splitlines()[0]}\n"
            options = [
                p for p in command.params if isinstance(p, click.Option) and (own or p.name not in settings)
            ]
            text += "\n| Flag | Default | |\n| --- | --- | --- |\n" * bool(options) + "".join(
                map(_row, options)
            )
    return text


if __name__ == "__main__":
    Path(__file__).with_name("cli.md").write_text(page(), encoding="utf-8")
