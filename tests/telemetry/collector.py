"""An OTLP/HTTP collector, which decodes with the official protobuf types."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import wait_until


def attributes(message):
    values = {pair.key: pair.value for pair in message.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        collector = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        collector.heads.append((self.path, dict(self.headers)))
        collector.running.wait()
        status = collector.statuses.pop(0) if collector.statuses else 200
        if status == 200:
            collector.bodies.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Collector(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.heads, self.bodies = [], []
        self.statuses = []
        """The answers to the next requests. After these comes 200."""
        self.running = threading.Event()
        """Clear this to leave requests unanswered."""
        self.running.set()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def handle_error(self, *_):
        pass

    def close(self):
        self.running.set()
        self.shutdown()
        self.server_close()

    def groups(self):
        requests = map(ExportTraceServiceRequest.FromString, list(self.bodies))
        return [group for request in requests for group in request.resource_spans]

    def spans(self):
        return [s for group in self.groups() for scope in group.scope_spans for s in scope.spans]

    def wait_for(self, name, count=1):
        """The spans of this name, once there are enough."""

        def named():
            return [span for span in self.spans() if span.name == name]

        wait_until(lambda: len(named()) >= count)
        return named()

    def outline(self, parent=b""):
        """The names of the spans below one, nested."""
        below = [span for span in self.spans() if span.parent_span_id == parent]
        below.sort(key=lambda span: span.start_time_unix_nano)
        return [(span.name, *self.outline(span.span_id)) for span in below]
