"""Facts and judgements, as pure functions: no network, no files, no clock, no terminal.

`facts` holds what was read, `attribution` joins it, and `answers` judges the result. `history` does so for
Prometheus's series, `privacy` redacts a snapshot, and `probe_runs` is about this tool's own probes.
`shell` builds the commands that we suggest.
"""
