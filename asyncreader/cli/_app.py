"""The commands, and how each way of ending becomes an exit status."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from ..base.errors import ConfigError, ReaderError
from . import _check, _preview, _run
from . import _parameters as p
from ._parameters import option
from ._target import Target
from ._terminal import ClosedPipe, Terminal

_MISTAKE = 2
_CLOSED_PIPE = 141  # As a shell reports SIGPIPE.


def demo(
    images: Annotated[int, option("How many to draw.", "N", min=1)] = 512,
    seconds: p.Seconds = 3,
    workers: p.Workers = None,
    step_ms: p.StepMs = 0,
    keep: Annotated[str | None, option("Leave the images in this new folder.", "FOLDER")] = None,
) -> int:
    """Draw a small JPEG data set, stream it, and report the speed."""
    options = _run.RunOptions(seconds=seconds, step_ms=step_ms)
    return _run.demo(Terminal(), options, images=images, workers=workers, keep=keep)


def run(
    context: typer.Context,
    target: p.Source,
    mode: p.Mode = p.Modes.train,
    override: p.Override = None,
    epochs: Annotated[
        int | None, option("Passes over the data; 1 if no other limit is given.", "N", min=1)
    ] = None,
    seconds: p.Seconds = None,
    batches: Annotated[int | None, option("Stop after this many.", "N", min=1)] = None,
    batch_size: p.BatchSize = None,
    workers: p.Workers = None,
    step_ms: p.StepMs = 0,
    read_concurrency: Annotated[int | None, option("Reads in flight.", "N", min=1)] = None,
    cache: Annotated[str | None, option("Keep decoded samples, up to say 8GB.", "SIZE")] = None,
    seed: p.Seed = None,
    size: p.Size = None,
    mix: p.Mix = None,
    views: p.Views = False,
    root: p.Root = None,
    data: p.Data = None,
    classes: p.Classes = None,
    encoding: p.Encoding = None,
    delimiter: p.Delimiter = None,
    ignore_extra: p.IgnoreExtra = False,
    masks: p.Masks = False,
    upright: p.Upright = False,
    max_pixels: p.MaxPixels = None,
    background: p.Background = None,
    white: p.White = None,
    dialect: p.Dialect = None,
) -> int:
    """Stream your data, and report the speed and the bottleneck.

    Example: asyncreader run ResNet50.yaml --batches 100 --step-ms 80
    """
    if epochs is batches is seconds is None:
        epochs = 1
    options = _run.RunOptions(epochs=epochs, batches=batches, seconds=seconds, step_ms=step_ms)
    reader = Target.of(context.params).reader(
        batch_size=batch_size,
        workers=workers,
        read_concurrency=read_concurrency,
        cache=cache,
        seed=seed,
    )
    return _run.run(Terminal(), reader, options)


def check(
    context: typer.Context,
    target: p.Source,
    as_json: Annotated[bool, option("Print the whole report as JSON.", None, "--json")] = False,
    clean: Annotated[
        str | None, option("Write a list without the bad samples to this new file.", "FILE")
    ] = None,
    timeout: Annotated[
        float | None, option("Count a sample that takes longer as bad (by default 600).", "SECONDS")
    ] = None,
    workers: p.Workers = None,
    mode: p.Mode = p.Modes.train,
    override: p.Override = None,
    root: p.Root = None,
    data: p.Data = None,
    classes: p.Classes = None,
    encoding: p.Encoding = None,
    delimiter: p.Delimiter = None,
    ignore_extra: p.IgnoreExtra = False,
    masks: p.Masks = False,
    upright: p.Upright = False,
    max_pixels: p.MaxPixels = None,
    background: p.Background = None,
    white: p.White = None,
    dialect: p.Dialect = None,
) -> int:
    """Decode everything, and list each bad sample with its cause.

    Also reports sizes, formats and class balance. The exit status is 0 if no sample is bad, 1 if any is, and 2 if the check could not be made.

    Example: asyncreader check train.txt --root images --clean good.txt
    """  # noqa: E501  (Some versions of typer keep a docstring's line breaks.)
    return _check.check(
        Terminal(),
        Target.of(context.params),
        as_json=as_json,
        clean=clean,
        workers=workers,
        timeout=timeout,
    )


def preview(
    context: typer.Context,
    target: p.Source,
    output: Annotated[str, option("The picture to write.", "FILE")] = "preview.png",
    count: Annotated[int, option("Samples to show.", "N", "--count", "-n", min=1, max=256)] = 12,
    font: Annotated[str | None, option("A font that has your labels' script.", "FILE")] = None,
    mode: p.Mode = p.Modes.train,
    override: p.Override = None,
    batch_size: p.BatchSize = None,
    seed: p.Seed = None,
    size: p.Size = None,
    mix: p.Mix = None,
    views: p.Views = False,
    root: p.Root = None,
    data: p.Data = None,
    classes: p.Classes = None,
    encoding: p.Encoding = None,
    delimiter: p.Delimiter = None,
    ignore_extra: p.IgnoreExtra = False,
    masks: p.Masks = False,
    upright: p.Upright = False,
    max_pixels: p.MaxPixels = None,
    background: p.Background = None,
    white: p.White = None,
    dialect: p.Dialect = None,
) -> int:
    """Save a PNG of a batch as the model would see it, with labels.

    Example: asyncreader preview photos --mix cutmix --output batch.png
    """
    if override and "=" not in override[0] and override[0].lower().endswith(".png"):
        raise ConfigError(f"-o overrides a config's value. Did you mean --output {override[0]}?")
    return _preview.preview(
        Terminal(),
        Target.of(context.params),
        output=output,
        count=count,
        batch_size=batch_size,
        seed=seed,
        font=font,
    )


def _print_version(asked: bool) -> None:
    if asked:
        try:
            version = metadata.version("asyncreader")
        except metadata.PackageNotFoundError:
            version = "(not installed)"
        Terminal().say(f"asyncreader {version}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool,
        option("Print the version.", None, "--version", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Measure, check and look at what a data reader delivers.

    Start with: asyncreader demo
    """


def dispatch(arguments: list[str]) -> int:
    app = typer.Typer(
        callback=_top,
        add_completion=False,
        rich_markup_mode="rich" if sys.stdout.isatty() else None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for command in (demo, run, check, preview):
        app.command()(command)
    try:
        return _invoke(app, arguments or ["--help"], Terminal())
    except ClosedPipe:
        return _CLOSED_PIPE


def _invoke(app: typer.Typer, arguments: list[str], terminal: Terminal) -> int:
    try:
        with terminal.showing_warnings():
            command = typer.main.get_command(app)
            return int(command.main(arguments, "asyncreader", standalone_mode=False))
    except ReaderError as error:
        for line in str(error).split("\n"):
            terminal.complain("error", line)
        return _MISTAKE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except Exception as error:
        # A usage error. Its class is click's or typer's own, depending on the version.
        if not hasattr(error, "format_message"):
            raise
        where = getattr(getattr(error, "ctx", None), "command_path", "asyncreader")
        message = f"{error.format_message()} (See `{where} --help`.)"
    terminal.complain("error", message)
    return _MISTAKE
