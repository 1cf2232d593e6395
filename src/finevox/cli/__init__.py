"""The `finevox` command. Each subcommand imports what it needs when it runs."""

import atexit
import gc
import logging
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from finevox.cli import (
    compare,
    convert,
    demo,
    evaluate,
    export,
    inspect,
    predict,
    recipe,
    refine,
    report,
    train,
)
from finevox.cli.console import MessageHandler, messages
from finevox.errors import FinevoxError

app = App(
    name="finevox",
    help="Train small, fast 3D segmentation models on CT and MR, and segment scans with them.",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for _place, _module in enumerate(
    (demo, predict, train, evaluate, report, refine, compare, inspect, convert, export, recipe)
):
    app.command(getattr(_module, _module.__name__.rpartition(".")[2]), sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> None:
    # The collector would walk torch's million objects many times as they load, and again at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("finevox")
    handler = MessageHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # A scheduler's SIGTERM should leave as much behind as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments)
    except FinevoxError as error:
        messages.print(f"Error: {error}", style="red")
        sys.exit(1)
    except KeyboardInterrupt:
        messages.print("Interrupted. The same command resumes a training run or a cohort.")
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        signal.signal(signal.SIGTERM, previous)
