"""`shardline broker`: runs a broker on TCP, which hands loaders' tasks to workers."""

import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import click

from shardline_loader import VERSION
from shardline_loader.broker import Broker
from shardline_loader.errors import printable
from shardline_loader.net import Address, auth, transport
from shardline_loader.process import ending_signals

from .. import _options
from . import _shared
from ._shared import log


@click.command(short_help="Run a broker, which shares workers out among loaders.")
@click.option(
    "--bind",
    type=_options.AddressType(),
    default=_options.DEFAULT_ADDRESS,
    help="Where to listen. For other machines to reach it, use tcp://0.0.0.0:PORT.",
    **_options.variable("SHARDLINE_BIND"),
)
@_options.key_file
@_shared.http_option
@_shared.log_level_option
@_shared.parent_option
def broker(
    bind: Address, http: Address | None, key_file: Path | None, log_level: str, parent: int | None
) -> None:
    """Run a broker, which shares workers out among loaders.

    It prints its address once it listens. It stores nothing, so it can be restarted at any time.
    Without a key it makes one. Whoever has the key can run code on the workers.
    """
    _shared.start_log(log_level)
    if (path := auth.key_file(key_file)) and auth.create(path):
        log.warning("made a key, readable by its owner only, in %s", printable(str(path)))
    key, stopping = auth.find(key_file), threading.Event()
    for number in ending_signals():
        signal.signal(number, lambda *_: stopping.set())
    parent_lives = _shared.while_parent_lives(parent)
    with transport.Network(key) as network, ExitStack() as stack:
        server = Broker(network, str(bind.resolved()))
        log.info(
            "Shardline %s listens on %s, with the key in %s", VERSION, server.endpoint, key.origin
        )
        if http:
            from . import _health, _http

            health = _health.BrokerHealth(Address.parse(server.endpoint), key)
            stack.enter_context(_http.serving(http, health))
        click.echo(server.endpoint)
        server.serve(lambda: parent_lives() and not stopping.is_set())
    log.info("stopped")
