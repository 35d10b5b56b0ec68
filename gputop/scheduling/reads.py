"""What scheduling needs to have read, beyond what the processors do."""

from gputop.sources.snapshot import Reads

READS = Reads(all_pods=True)
