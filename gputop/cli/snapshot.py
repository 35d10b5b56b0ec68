"""`gputop snapshot`."""

import sys

import click

from gputop import processors
from gputop.cli import flags
from gputop.cli.invocation import Invocation
from gputop.reports import holders
from gputop.scheduling import reads as scheduling
from gputop.sources import saved

EVERYTHING = processors.READS | holders.READS | scheduling.READS


@click.command(cls=flags.Command)
@click.argument("file", type=flags.FILE, default="-")
@flags.source_flags
def snapshot(file: str) -> None:
    """Save all that any command needs to FILE, or to standard output. --from reads it back.

    It holds names, labels and resource figures, but no images, arguments or environment values, and only the
    annotations that gputop reads. A name that ends in .gz is compressed.

    \b
      gputop snapshot cluster.json.gz
      gputop nodes --from cluster.json.gz
    """
    run = Invocation()
    taken = run.read(EVERYTHING)
    run.warn(taken.warnings)
    if file == "-":
        sys.stdout.buffer.writelines(saved.encode(taken))
        sys.stdout.buffer.flush()
    else:
        saved.write(taken, file)
