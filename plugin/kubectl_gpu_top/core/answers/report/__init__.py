"""Makes one list of all that needs attention, from the verdicts of the other commands. It judges no card itself."""
