"""The `mcmr` command. Heavy libraries load inside the commands, so that help is instant."""

import gc
import io
import signal
import sys
from collections.abc import Sequence

import click

from napari_mcmr.app.cli.batch import batch
from napari_mcmr.app.cli.correct import correct
from napari_mcmr.app.cli.evaluate import evaluate
from napari_mcmr.app.cli.info import info
from napari_mcmr.app.cli.progress import printable
from napari_mcmr.app.cli.simulate import simulate
from napari_mcmr.app.cli.train import train
from napari_mcmr.app.cli.tuning import tune_process
from napari_mcmr.app.cli.view import view
from napari_mcmr.data.errors import InputError


@click.group(
    commands=[view, correct, batch, info, simulate, train, evaluate],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="napari-mcmr")
def mcmr() -> None:
    """Correct motion in brain TSE and cardiac cine MRI, from raw data."""


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    try:
        return mcmr.main(arguments, "mcmr", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"mcmr: {printable(message)}", err=True)
        return 2
    except click.Abort:
        click.echo("mcmr: Stopped. Nothing is left half-written.", err=True)
        return 130


def main() -> None:
    for number in signal.Signals:  # a killed job or a closed terminal tidies up as Ctrl-C does
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no λ
        sys.stdout.reconfigure(errors="replace")
    tune_process()
    status = run()
    gc.freeze()  # torch's million objects need not be searched at exit
    sys.exit(status)
