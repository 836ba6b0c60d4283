"""Model servers"""

import base64
import http.client
import io
import random
import statistics
import subprocess
import sys
import time

import PIL.Image

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import check, faster, within
from benchmarks.lab import PIPES

ROUND_TRIP_SECONDS = 0.04
PAUSES = {"20 s": 20, "4 minutes": 240}


def _slow_link(lab):
    """Put the model server behind TLS and a delay. Return its origin and its certificate."""
    folder = lab.folder()
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=far"
    uses = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = [*make.split(), *uses.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    arguments = (lab.origin.rpartition(":")[2], certificate, key, str(ROUND_TRIP_SECONDS))
    link = lab.spawn(sys.executable, installs.PROGRAMS / "slow_link.py", *arguments, **PIPES)
    return f"https://127.0.0.1:{int(link.stdout.readline())}", str(certificate)


def far_server(lab):
    origin, certificate = _slow_link(lab)
    model = {"provider": "openai", "name": "say", "baseUrl": f"{origin}/v1"}
    # A pause gives one sample for each daemon.
    daemons = [Daemon(lab, SSL_CERT_FILE=certificate) for _ in range(lab.sized(5, 1))]
    asks = [work.own_command(each, "mm", each.agent(model=model), "-p", "ping") for each in daemons]
    aichat = work.aichat(lab, origin, SSL_CERT_FILE=certificate)
    label = "`mm -p`, 40 ms from a TLS server"
    for ask in asks:
        ask()
    own, theirs = lab.race(asks[0], aichat, rounds=5)
    yield faster(label, own, "aichat", theirs, 2)
    for name, seconds in lab.sized(PAUSES, {"0.1 s": 0.1}).items():
        time.sleep(seconds)
        own = statistics.median(ask() for ask in asks)
        (theirs,) = lab.race(aichat, rounds=5)
        yield faster(f"{label}, after a pause of {name}", own, "aichat", theirs, 2)


def responses(lab):
    daemon = Daemon(lab)
    model = {"provider": "openai", "name": "chunks-5000", "baseUrl": f"{lab.origin}/v1"}
    own, chat = lab.race(
        work.turn(daemon, "chunks-5000", model=model | {"api": "responses"}),
        work.turn(daemon, "chunks-5000"),
        rounds=7,
    )
    yield within("5,000 streamed chunks, through the Responses API", own, "chat", chat, 1.1)


def _photo(seed):
    """An ACP block with a picture of 390 kB, which is about the size of a scaled photograph."""
    file = io.BytesIO()
    PIL.Image.frombytes("RGB", (360, 360), random.Random(seed).randbytes(388_800)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": "image", "mimeType": "image/png", "data": data}


def images(lab):
    daemon = Daemon(lab)
    client, count = daemon.connect(daemon.agent()), lab.sized(50, 2)
    session = client.open()
    for seed in range(count):
        client.call("session/prompt", sessionId=session, prompt=[_photo(seed)])
        check("the answer", client.answer_of(session), "pong")

    def turn():
        began = time.perf_counter()
        answer, _ = client.prompt(session)
        seconds = time.perf_counter() - began
        check("the answer", answer, "pong")
        check("every image was sent", lab.tally()[1] > count * 500_000, True)
        return seconds

    server = http.client.HTTPConnection(lab.origin.removeprefix("http://"))
    lab.callback(server.close)
    body = b'{"model":"say"}'.ljust(lab.tally()[1])

    def bare_post():
        began = time.perf_counter()
        server.request("POST", "/v1/chat/completions", body)
        check("the answer", b"pong" in server.getresponse().read(), True)
        return time.perf_counter() - began

    own, floor = lab.race(turn, bare_post, rounds=7)
    yield within(f"A turn after {count} images", own, "the floor, posting as many bytes", floor)


ROWS = (far_server, responses, images)
