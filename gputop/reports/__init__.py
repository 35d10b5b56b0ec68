"""Pure functions of node infos and readings: what each command has to say, before it is drawn."""
