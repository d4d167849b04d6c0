"""`mcmr correct`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from napari_mcmr.cli.options import given, options_for
from napari_mcmr.errors import InputError
from napari_mcmr.settings import STAGES, Exports, Settings

if TYPE_CHECKING:
    from napari_mcmr.result import Result
    from napari_mcmr.scan import Scan


@click.command()
@click.argument("path", metavar="SCAN", type=Path)
@click.option("-o", "--output", type=Path, required=True, help="The result folder.")
@click.option("--overwrite", is_flag=True, help="Replace a result that is already there.")
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.option("--image", help="Number or label of one image in a file that holds several.  [default: all]")
@click.option("--motion", type=Path, help="A motion.csv to apply, instead of estimating the motion.")
@click.option("--settings", "settings_path", type=Path, help="A settings.toml. Flags override it.")
@options_for(*STAGES, Exports)
def correct(
    path: Path,
    output: Path,
    overwrite: bool,
    device: str,
    image: str | None,
    motion: Path | None,
    settings_path: Path | None,
    **flags: Any,
) -> None:
    """Correct one scan, TSE or cine, and write a result folder."""
    from napari_mcmr.io.folders import check_target, whole_folder
    from napari_mcmr.io.locations import remember
    from napari_mcmr.io.reader import choose_image, read_all

    exports = Exports(**given({name: flags.pop(name) for name in Exports.model_fields}))
    settings = (Settings.load(settings_path) if settings_path else Settings()).replace(**given(flags))
    scans = read_all(path, **settings.read.model_dump())
    if image is not None:
        scans = [choose_image(scans, image)]
    if motion and len(scans) > 1:
        raise InputError(
            f"The file holds {len(scans)} images, so say with --image which one the motion is for."
        )
    check_target(output, overwrite, sum(exports.bytes_per_voxel * scan.voxels for scan in scans))
    verdicts: Counter[str] = Counter()
    with whole_folder(output, overwrite) as draft:
        for scan in scans:
            result = _correct_with_bar(scan, settings, motion, device)
            folder = draft / scan.protocol.label if len(scans) > 1 else draft
            folder.mkdir(exist_ok=True)
            result.write(folder, exports)
            verdicts.update(figures.verdict for figures in result.figures)
    remember(scans[0].fingerprint, path)
    for assumption in dict.fromkeys(note for scan in scans for note in scan.protocol.assumptions):
        click.echo(f"Assumed: {assumption}")
    for verdict, count in verdicts.most_common():
        click.echo(f"{verdict.capitalize()}: {count} slice{'s' * (count > 1)}")
    click.echo(
        f"Wrote {output / 'report.html'}" if len(scans) == 1 else f"Wrote {len(scans)} results into {output}"
    )


def _correct_with_bar(scan: "Scan", settings: Settings, motion: Path | None, device: str) -> "Result":
    from tqdm import tqdm

    from napari_mcmr import pipeline

    layout = "{percentage:3.0f}% |{bar:30}| {elapsed}<{remaining}  {desc}"
    with tqdm(total=1.0, bar_format=layout, disable=None, leave=False, smoothing=0) as bar:

        def progress(share: float, text: str) -> None:
            bar.set_description_str(text, refresh=False)
            bar.update(max(min(share, 0.999) - bar.n, 0))

        return pipeline.correct(scan, settings, motion=motion, device=device, progress=progress)
