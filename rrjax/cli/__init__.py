"""The `rrjax` command: a thin layer over `fit` and `simulate`."""

import typer

from rrjax.cli import fit, study
from rrjax.errors import RrjaxError

app = typer.Typer(
    help="Regression with many correlated predictors.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(fit.fit)
app.command()(study.study)


def main() -> None:
    """Run the command line. An error in the user's input is shown as a message, not a traceback."""
    try:
        app()
    except RrjaxError as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(1) from None
