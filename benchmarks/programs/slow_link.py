"""Makes a loopback server look like a distant one with TLS. It serves until stdin closes.

    slow_link.py PORT CERTIFICATE KEY ROUND_TRIP_SECONDS

It prints the port to connect to.
"""

import asyncio
import ssl
import sys
from contextlib import suppress
from functools import partial

import uvloop


async def carry(reader, writer, delay):
    """Pass each packet on after `delay`, without holding up the packets behind it."""
    loop = asyncio.get_running_loop()
    on_the_way = asyncio.Queue()

    async def deliver():
        while True:
            due, packet = await on_the_way.get()
            await asyncio.sleep(due - loop.time())
            if not packet or writer.is_closing():
                return writer.close()
            writer.write(packet)

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while packet := await reader.read(1 << 16):
            on_the_way.put_nowait((loop.time() + delay, packet))
    on_the_way.put_nowait((loop.time() + delay, b""))
    await delivery


async def forward(port, round_trip, reader, writer):
    await asyncio.sleep(round_trip)  # TCP's own handshake, which loopback skips
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(
        carry(reader, far_writer, round_trip / 2), carry(far_reader, writer, round_trip / 2)
    )


async def listen(target, round_trip, tls=None):
    handler = partial(forward, target, round_trip)
    server = await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls)
    return server.sockets[0].getsockname()[1]


async def serve(port, certificate, key, round_trip):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure_port = await listen(int(port), 0, tls)
    print(await listen(secure_port, float(round_trip)), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
