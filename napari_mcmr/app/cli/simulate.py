"""`mcmr simulate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from napari_mcmr.app.cli.options import Command, given, options_for
from napari_mcmr.data.errors import InputError
from napari_mcmr.research.simulate.recipes import CineRecipe, TseRecipe

if TYPE_CHECKING:
    from napari_mcmr.research.simulate.common import Simulation


@click.group()
def simulate() -> None:
    """Write a raw file with known motion, and the truth beside it."""


def _shared_options(command: Command) -> Command:
    for option in (
        click.option("--recipe", type=Path, help="A TOML file with any of the options below."),
        click.option("--scan", type=Path, help="Start from this raw file, still or fully sampled."),
        click.option(
            "--images", type=Path, help="Start from these images: NIfTI or .npy [read, phase, slice, frame]."
        ),
        click.option("--overwrite", is_flag=True, help="Replace files that are already there."),
        click.option("-o", "--output", type=Path, required=True, help="The ISMRMRD file to write."),
    ):
        command = option(command)
    return command


def _check(output: Path, overwrite: bool, images: Path | None, scan: Path | None) -> None:
    from napari_mcmr.research.simulate.common import Simulation

    if images and scan:
        raise InputError("Give either --images or --scan, not both.")
    for path in Simulation.files(output):
        if path.exists() and any(
            source and source.exists() and path.samefile(source) for source in (images, scan)
        ):
            raise InputError(f"{path} is the source; choose another name for the output.")
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists; use --overwrite to replace it.")


def _save(simulation: "Simulation", output: Path) -> None:
    simulation.save(output)
    click.echo("Wrote " + ", ".join(str(path) for path in simulation.files(output) if path.exists()))


@simulate.command()
@_shared_options
@click.option(
    "--motion", type=Path, help="A motion.csv or trajectory.csv to apply, instead of random motion."
)
@options_for(TseRecipe)
def tse(
    output: Path,
    overwrite: bool,
    images: Path | None,
    scan: Path | None,
    recipe: Path | None,
    motion: Path | None,
    **flags: Any,
) -> None:
    """A brain TSE scan of a moving head."""
    from napari_mcmr.io.formats.motion_table import read_motion
    from napari_mcmr.io.reader import read
    from napari_mcmr.research.simulate.common import load_images, slice_step_mm
    from napari_mcmr.research.simulate.tse import add_motion, simulate_tse

    _check(output, overwrite, images, scan)
    chosen, prescribed = (
        TseRecipe.load(recipe, **given(flags)),
        partial(read_motion, motion) if motion else None,
    )
    if scan:
        _save(add_motion(read(scan, turbo_factor=flags["turbo_factor"]), chosen, prescribed), output)
    elif images:
        _save(simulate_tse(chosen, load_images(images), prescribed, slice_step_mm(images)), output)
    else:
        _save(simulate_tse(chosen, motion=prescribed), output)


@simulate.command()
@_shared_options
@click.option("--mask", type=Path, help="The lines of each frame, in a .npy or .mat file.")
@options_for(CineRecipe)
def cine(
    output: Path,
    overwrite: bool,
    images: Path | None,
    scan: Path | None,
    recipe: Path | None,
    mask: Path | None,
    **flags: Any,
) -> None:
    """An undersampled cardiac cine."""
    from napari_mcmr.io.files.isolation import isolated
    from napari_mcmr.io.formats.array_files import read_mask
    from napari_mcmr.io.reader import read
    from napari_mcmr.research.simulate.cine import simulate_cine, undersample
    from napari_mcmr.research.simulate.common import load_images

    _check(output, overwrite, images, scan)
    chosen, lines = CineRecipe.load(recipe, **given(flags)), isolated(read_mask, mask) if mask else None
    if scan:
        _save(undersample(read(scan), chosen, lines), output)
    else:
        _save(simulate_cine(chosen, load_images(images) if images else None, lines), output)
