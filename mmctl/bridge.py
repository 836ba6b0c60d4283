"""`mm --acp`: joins stdin and stdout to the daemon's socket."""

import _socket
import os
import select
import threading
from contextlib import suppress

from mmclient.contract import Failure
from mmclient.wire import READ_BYTES, connect
from mmctl.notices import Notices
from mmctl.options import Arguments
from mmctl.stdio import write


def bridge(arguments: Arguments) -> int:
    socket = connect(arguments.hello(), Notices().on_notification).hand_over()
    stdin_ended = threading.Event()
    threading.Thread(target=_forward_stdin, args=(socket, stdin_ended), daemon=True).start()
    with suppress(ConnectionResetError):
        while data := socket.recv(READ_BYTES):
            write(1, data)
    if not stdin_ended.is_set():
        raise Failure("the daemon hung up; see `mmctl logs`")
    return 0


def _forward_stdin(socket: _socket.socket, ended: threading.Event) -> None:
    with suppress(OSError):
        while select.select([0], [], []) and (data := os.read(0, READ_BYTES)):
            socket.sendall(data)
        ended.set()
    with suppress(OSError):
        socket.shutdown(_socket.SHUT_WR)  # Half only: replies that are due still arrive.
