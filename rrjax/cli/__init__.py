"""The `rrjax` command: a thin layer over the library."""

import gc
import sys

import typer

from rrjax.cli import examine, fit, memory, scan, spectra, study
from rrjax.core.cache import use_default_cache
from rrjax.errors import RrjaxError

app = typer.Typer(
    help="Regression with many correlated predictors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(fit.fit)
app.command()(scan.scan)
app.command()(examine.examine)
app.add_typer(spectra.app, name="spectra")
app.command()(study.study)
app.command()(memory.memory)


@app.callback()
def _before_any_command(context: typer.Context) -> None:
    if "--help" not in sys.argv and context.invoked_subcommand != "spectra":  # neither compiles anything
        use_default_cache()


def main() -> None:
    """Run the command line. An error in the user's input is shown as a message, not a traceback."""
    # Imports and tracing make millions of objects that last. Searching them for garbage, as they are made
    # and again as Python ends, takes over a second.
    gc.set_threshold(100_000)
    try:
        app()
    except RrjaxError as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
    finally:
        gc.freeze()
