"""`--refresh`: redraw in place on a terminal, and print a frame for each change in a pipe."""

import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

import click

from gputop.cli.invocation import Build, Invocation, write
from gputop.errors import GputopError
from gputop.render import screen
from gputop.render.cells import DIM, RED, YELLOW, Colored, safe
from gputop.render.view import View
from gputop.sources.snapshot import Reads

Stale = tuple[datetime, str] | None

_TICK_SECONDS = 0.1


def follow_cluster(run: Invocation, reads: Reads, build: Build, nodes: Sequence[str], poll: bool) -> NoReturn:
    with run.progress():
        snapshot, watcher = run.source.watch(reads, nodes)

    def refreshed() -> View | None:
        nonlocal snapshot
        newer = watcher.update()
        if newer is None and not poll:
            return None
        snapshot = newer or snapshot
        if run.source.is_live:
            snapshot.taken_at = datetime.now(snapshot.taken_at.tzinfo)
        return run.view(snapshot, build)

    follow(run, run.view(snapshot, build), refreshed, lambda: watcher.stale)


def follow(
    run: Invocation, view: View, refreshed: Callable[[], View | None], stale: Callable[[], Stale] = lambda: None
) -> NoReturn:
    """Show `view`, then each one that `refreshed` gives, until a signal or a closed pipe ends the run."""
    if view.failure:
        run.finish(view)
    on_screen = sys.stdout.isatty() and run.output == "wide" and os.environ.get("TERM") != "dumb"
    display = _Screen(run) if on_screen else _Pipe(run)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    failed: Stale = None
    try:
        display.show(view)
        due = time.monotonic() + run.interval
        while True:
            display.tick(stale() or failed)
            time.sleep(min(_TICK_SECONDS, run.interval))
            if time.monotonic() >= due:
                try:
                    if newer := refreshed():
                        display.show(newer)
                    failed = None
                except GputopError as error:
                    failed = failed or (datetime.now().astimezone(), str(error))
                due = time.monotonic() + run.interval
    finally:
        display.close()


def _stale_line(stale: tuple[datetime, str]) -> str:
    return f"stale since {stale[0].astimezone():%H:%M:%S}: {stale[1]}"


class _Pipe:
    def __init__(self, run: Invocation) -> None:
        self._run = run
        self._last: str | None = None
        self._stale: Stale = None

    def show(self, view: View) -> None:
        self._run.warn([*view.warnings, *filter(None, [view.failure])])
        text = view.render(self._run.output, self._run.style, one_line=True)
        if text != self._last:
            between = {"yaml": "---\n", "json": ""}.get(self._run.output, "\n")
            write(text if self._last is None else between + text)
            self._last = text

    def tick(self, stale: Stale) -> None:
        if bool(stale) != bool(self._stale):
            click.echo(f"warning: {safe(_stale_line(stale))}" if stale else "up to date again", err=True)
        self._stale = stale
        if hasattr(select, "poll"):  # a quiet cluster gives no write that could fail
            reader = select.poll()
            reader.register(sys.stdout, select.POLLERR)
            if reader.poll(0):
                raise BrokenPipeError

    def close(self) -> None:
        pass


class _Screen:
    def __init__(self, run: Invocation) -> None:
        self._style = replace(run.style, live=True)
        self._body: list[str] = []
        self._warnings: list[str] = []
        self._updated = datetime.now()
        self._drawn: object = None
        write(screen.ENTER)

    def show(self, view: View) -> None:
        self._body, self._updated = view.lines(self._style), datetime.now()
        self._warnings = [*view.warnings, *filter(None, [view.failure])]
        self._drawn = None

    def tick(self, stale: Stale) -> None:
        size = shutil.get_terminal_size()
        if self._drawn == (size, stale):
            return
        top = [Colored(f"Updated {self._updated:%H:%M:%S}; Ctrl-C to quit", DIM)]
        top += [Colored(_stale_line(stale), RED)] if stale else []
        top += [Colored(f"warning: {warning}", YELLOW) for warning in self._warnings[:3]]
        write(screen.frame(list(map(self._style.paint, top)), self._body, *size))
        self._drawn = size, stale

    def close(self) -> None:
        write(screen.LEAVE)
