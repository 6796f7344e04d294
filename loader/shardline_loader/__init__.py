"""What clients, broker and workers share: formats, the plan, the protocol and the broker."""

VERSION = "0.1.0"
