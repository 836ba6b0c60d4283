"""Reads the daemon's socket on the editor's event loop."""

import asyncio
from collections.abc import Callable

from mmclient.contract import Disconnected
from mmclient.wire import Connection


class Link:
    """Handles each message as it arrives, then calls `wake`."""

    def __init__(self, connection: Connection, wake: Callable[[], None]) -> None:
        self.is_open = True
        self._connection = connection
        self._wake = wake
        self._descriptor = connection.socket.fileno()
        asyncio.get_running_loop().add_reader(self._descriptor, self._receive)

    def check(self) -> None:
        """Raise if the daemon has gone. After a silence, look whether it is suspended."""
        if not self.is_open:
            raise Disconnected
        self._connection.check_silence()

    def close(self) -> None:
        """Stop reading. The connection itself stays open."""
        if self.is_open:
            self.is_open = False
            asyncio.get_running_loop().remove_reader(self._descriptor)

    def _receive(self) -> None:
        try:
            self._connection.receive()
        except Disconnected:
            self.close()
        self._wake()
