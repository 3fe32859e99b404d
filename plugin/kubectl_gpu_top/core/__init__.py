"""Facts and judgements, as pure functions: no network, no files, no clock, no terminal."""
