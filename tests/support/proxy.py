"""A loopback TCP proxy that stands for the network between a client and one broker: it can be slow, or cut."""

import asyncio
import threading
from contextlib import suppress

from tests.support.waiting import free_port


class Proxy:
    """Passes connections from `port` to `target_port`, each way `delay` seconds late. The broker must advertise `port`.

    The clients whose `client.id` is `cut_off` get nothing through, and stay connected, as when packets are lost.
    """

    def __init__(self, target_port: int) -> None:
        self.port, self.delay, self.cut_off = free_port(), 0.0, None
        self.address = f"127.0.0.1:{self.port}"
        self._target_port = target_port
        self._listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True)
        self._thread.start()
        assert self._listening.wait(60)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(60)

    async def _serve(self) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._connect, "127.0.0.1", self.port, limit=1 << 22)
        self._listening.set()
        await self._closing.wait()
        server.close()

    async def _connect(self, client_reader, client_writer) -> None:
        with suppress(OSError, asyncio.CancelledError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._target_port, limit=1 << 22)
            greeting = await client_reader.read(1 << 16)  # Every request's header has the client's id.
            writer.write(greeting)
            there, back = self._relay(client_reader, writer, greeting), self._relay(reader, client_writer, greeting)
            await asyncio.gather(there, back, return_exceptions=True)
        client_writer.close()

    async def _relay(self, reader, writer, greeting: bytes) -> None:
        on_the_wire = asyncio.Queue()

        async def receive():
            with suppress(OSError):
                while data := await reader.read(1 << 22):
                    on_the_wire.put_nowait((self._loop.time() + self.delay, data))
            on_the_wire.put_nowait((0, b""))

        receiving = asyncio.create_task(receive())
        try:
            while True:
                due, data = await on_the_wire.get()
                await asyncio.sleep(max(due - self._loop.time(), 0))
                while self.cut_off and self.cut_off.encode() in greeting:
                    await asyncio.sleep(0.05)
                if not data:
                    return
                writer.write(data)
                await writer.drain()
        finally:
            receiving.cancel()
            writer.close()
