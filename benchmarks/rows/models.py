"""Model servers"""

import statistics
import subprocess
import sys
import time

from benchmarks import installs, work
from benchmarks.daemon import Daemon
from benchmarks.figures import faster, within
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


ROWS = (far_server, responses)
