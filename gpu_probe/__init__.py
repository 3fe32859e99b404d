"""The probe: runs on one node, reports facts about its GPUs and judges none of them.

`wire` and `framing` are shared with the client and use the standard library only.
"""

__version__ = "0.2.0"
