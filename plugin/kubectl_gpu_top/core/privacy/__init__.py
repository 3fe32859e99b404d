"""`--redact`: `redaction` walks a snapshot, and the other modules replace one kind of value each."""
