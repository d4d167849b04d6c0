"""`mcmr info`."""

import json
from pathlib import Path
from typing import Any

import click

from napari_mcmr.app.cli.options import given, options_for
from napari_mcmr.data.settings import ReadSettings


@click.command()
@click.argument("path", metavar="SCAN", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options_for(ReadSettings)
def info(path: Path, as_json: bool, **flags: Any) -> None:
    """Say what a raw file holds, and what had to be assumed."""
    from napari_mcmr.data.scan import describe
    from napari_mcmr.io.reader import read_all

    scans = read_all(path, **given(flags))
    if as_json:
        images = [scan.protocol.model_dump() | scan.geometry.model_dump() for scan in scans]
        click.echo(json.dumps(images[0] | {"images": images}, indent=1))
        return
    for number, scan in enumerate(scans):
        lines = [("Image", str(number))] * (len(scans) > 1) + list(
            describe(scan.geometry, scan.protocol).items()
        )
        lines += [("Assumed", assumption) for assumption in scan.protocol.assumptions]
        click.echo("\n" * bool(number) + "\n".join(f"{name:<14}{text}" for name, text in lines))
