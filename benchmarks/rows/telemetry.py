"""OpenTelemetry"""

import socket
import sys

from benchmarks import work
from benchmarks.daemon import Daemon
from benchmarks.figures import Wrong, within
from benchmarks.lab import PIPES

_COLLECTOR = """
import sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if b"invoke_agent " in body:
            got_question.set()
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")

got_question, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.readline()
print(int(got_question.wait(30)), flush=True)
"""


def _turns(daemon, script, count):
    """The mean of many turns, so that the batches sent between them are counted."""
    turn = work.turn(daemon, script)
    return lambda: sum(turn() for _ in range(count)) / count


def export(lab):
    collector = lab.spawn(sys.executable, "-c", _COLLECTOR, **PIPES)
    silent = lab.enter_context(socket.create_server(("127.0.0.1", 0)))
    ports = {"working": int(collector.stdout.readline()), "silent": silent.getsockname()[1]}
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "3600000"}  # its notice would be part of an answer
    daemons = {
        name: Daemon(lab, OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}", **patient)
        for name, port in ports.items()
    }
    plain = Daemon(lab)
    for label, script, count in (("A turn", "say", 1000), ("A turn of 20 calls", "bash-20", 30)):
        runs = [_turns(each, script, lab.sized(count, 1)) for each in (plain, *daemons.values())]
        off, *exported = lab.race(*runs, rounds=5)
        for name, seconds in zip(daemons, exported, strict=True):
            yield within(f"{label}, exported to a {name} collector", seconds, "no export", off, 1.1)
    print(file=collector.stdin, flush=True)
    if not int(collector.stdout.readline()):
        raise Wrong("the collector got no question")


ROWS = (export,)
