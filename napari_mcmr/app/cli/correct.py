"""`mcmr correct`, and the options that `mcmr batch` shares with it."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from napari_mcmr.app.cli.options import Command, device_option, given, options_for, settings_option
from napari_mcmr.app.cli.progress import progress_bar
from napari_mcmr.data.settings import SECTIONS, Exports, FilterSettings, Settings

if TYPE_CHECKING:
    from napari_mcmr.engine.correct_file import Correction


def job_options(command: Command) -> Command:
    for option in (
        options_for(*SECTIONS, Exports),
        settings_option,
        click.option(
            "--motion",
            type=Path,
            help="A motion.csv or trajectory.csv to apply, instead of estimating the motion.",
        ),
        click.option(
            "--image", help="Number or label of one image in a file that holds several.  [default: all]"
        ),
        device_option,
        click.option("--overwrite", is_flag=True, help="Replace a result that is already there."),
    ):
        command = option(command)
    return command


def settings_from(settings_path: Path | None, **flags: Any) -> Settings:
    return (Settings.load(settings_path) if settings_path else Settings()).replace(**given(flags))


def job_from(motion: Path | None, image: str | None, **flags: Any) -> "Correction":
    from napari_mcmr.engine.correct_file import Correction

    exports = Exports(**given({name: flags.pop(name) for name in Exports.model_fields}))
    filters = given({name: flags[name] for name in FilterSettings.model_fields}) if motion else {}
    return Correction(settings_from(**flags).resolved(), exports, motion and motion.resolve(), image, filters)


@click.command()
@click.argument("path", metavar="SCAN", type=Path)
@click.option("-o", "--output", type=Path, required=True, help="The result folder.")
@job_options
def correct(path: Path, output: Path, overwrite: bool, device: str, **flags: Any) -> None:
    """Correct one scan, TSE or cine, and write a result folder."""
    from napari_mcmr.data.outcome import worst
    from napari_mcmr.io.files import isolation

    isolation.start()  # it loads its libraries while this process loads its own
    with progress_bar() as progress:
        summaries = replace(job_from(**flags), named=tuple(given(flags))).run(
            path, output, overwrite, device, progress
        )
    for assumption in dict.fromkeys(note for summary in summaries for note in summary.scan.assumptions):
        click.echo(f"Assumed: {assumption}")
    for model in dict.fromkeys(summary.motion_model for summary in summaries if summary.motion_model):
        click.echo(f"Motion model: {model}")
    for verdict, count in Counter(
        part.verdict for summary in summaries for part in summary.slices
    ).most_common():
        click.echo(f"{verdict.capitalize()}: {count} slice{'s' * (count > 1)}")
    if len(summaries) == 1 and len(summaries[0].slices) > 1:
        click.echo(f"Worst slice: {worst(summaries[0].slices)}")
    written = output / "report.html" if len(summaries) == 1 else f"{len(summaries)} results into {output}"
    click.echo(f"Wrote {written}")
