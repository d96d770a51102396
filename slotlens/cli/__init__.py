"""The `slotlens` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import atexit
import errno
import gc
import io
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from slotlens._utils.front_end import called_from
from slotlens._utils.machine import shorten_thread_spinning
from slotlens._utils.version import __version__
from slotlens.cli import data, demo, doctor, extract, import_, inspect, recorder, report, reproduce, study, train
from slotlens.errors import SlotlensError, Terminated

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    train.train,
    extract.extract,
    recorder.recorder,
    import_.import_,
    inspect.inspect,
    report.report,
    study.study,
    reproduce.reproduce,
    doctor.doctor,
):
    app.command(command.__name__.rstrip("_"))(command)
app.add_typer(data.app, name="data")


def _print_version(requested: bool) -> None:
    if requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _slotlens(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train slot models continually, extract their slots and gates, and measure factor-wise homogeneity."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Exit with status 2 for a user's mistake, and 1 for any other failure."""
    # The last collections would search every library's objects, only to free them. Loading a user's code undoes this.
    atexit.register(gc.freeze)
    shorten_thread_spinning()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    # SIGTERM becomes an exception, so that workers and Slurm jobs are stopped, and unfinished files removed.
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        with called_from("command"):
            app(arguments, prog_name="slotlens")
    except (SlotlensError, OSError, MemoryError) as error:
        print(f"Error: {_error_message(error)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SlotlensError) else 1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise Terminated(128 + number)


def _error_message(error: Exception) -> str:
    reassurance = "What was finished is kept, and the same command carries on."
    if isinstance(error, MemoryError):
        return f"Memory ran out. Ask for less, or use a machine with more. {reassurance}"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write: {error.strerror}. Make room there, and in the folder for temporary files. {reassurance}"
    return str(error)
