"""Commands: they turn flags into options, call a flow, and print what a renderer makes of the result."""
