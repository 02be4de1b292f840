"""`python -m benchmarks.server LATENCY`: an OpenAI-compatible endpoint on loopback.

It prints its URL, serves until its input closes, and then prints its log. One thread and no HTTP
library: on two cores, a thread per request would compete with the command being measured.
"""

import asyncio
import re
import sys
from contextlib import suppress

import orjson

from benchmarks.replies import describe, reply_to

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


async def serve(latency: float) -> None:
    loop, log = asyncio.get_running_loop(), []

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := _LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                data = await reader.readexactly(int(length[1]))
                arrived, body = loop.time(), orjson.loads(data)
                reply, description = orjson.dumps(reply_to(body)), describe(body)
                await asyncio.sleep(arrived + latency - loop.time())
                writer.write(_HEAD % len(reply) + reply)
                log.append((arrived, loop.time(), *description))
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", backlog=1024, limit=2**20)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    sys.stdout.buffer.write(orjson.dumps(log))


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
