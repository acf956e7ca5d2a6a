"""The `mbgpy` command. Each command imports what it needs when it runs, so that help is quick."""

import logging
import signal
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, Parameter

from mbgpy.cli.select import select
from mbgpy.cli.studies import check, compare, example, run
from mbgpy.cli.terminal import FAILURES, Messages, describe_failure, say

app = App(
    name="mbgpy",
    help="Bayesian model-based geostatistics: maps and district estimates from survey clusters.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_COMMANDS: list[Callable[..., None]] = [example, check, run, compare, select]
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A failure that users can act on ends in a message and its own exit status."""
    logging.getLogger("mbgpy").addHandler(messages := Messages())
    # A job scheduler stops a process with this signal; unwinding removes the draft output.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(arguments)
    except FAILURES as error:
        status, message = describe_failure(error)
        say(f"Error: {message}", error=True)
        raise SystemExit(status) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
        logging.getLogger("mbgpy").removeHandler(messages)
