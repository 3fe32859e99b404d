"""Holds what `over_grpcio` and `over_h2` share. The `call` of each sends an empty request, and returns the reply."""

# Device plugins with an ID per MiB push replies past gRPC's default limit of 4 MiB.
MAX_REPLY_BYTES = 256 * 1024 * 1024
AUTHORITY = "localhost"
# https://grpc.io/docs/guides/status-codes/
DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE = 4, 8, 12, 13, 14
NOT_WHOLE = "its reply is not one whole message"
_MEANINGS = {DEADLINE_EXCEEDED: "it did not answer in time", UNAVAILABLE: "nothing listens there"}


class CallError(Exception):
    def __init__(self, code: int, details: str | None = None) -> None:
        super().__init__(_MEANINGS.get(code) or details or f"gRPC status {code}")
        self.code = code
