"""What clients, broker and workers share: formats, the plan, the protocol and the broker."""
