"""All that gputop reads, as one Snapshot of slim objects. What to read is passed in: no vendor is known here."""
