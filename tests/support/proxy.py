"""A loopback TCP proxy that stands for the network between a client and one broker: it can be slow, or cut."""

import asyncio
import threading
from contextlib import suppress

from tests.support.waiting import free_port


class Proxy:
    """Passes connections from `port` to `target_port`, each way `delay` seconds late, and nothing while `is_cut`.

    A cut holds bytes back and closes nothing, as lost packets do. The broker must advertise `port`.
    """

    def __init__(self, target_port: int, delay: float = 0, port: int | None = None) -> None:
        self.port, self.delay, self.is_cut = port or free_port(), delay, False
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
            await asyncio.gather(self._relay(client_reader, writer), self._relay(reader, client_writer))
        client_writer.close()

    async def _relay(self, reader, writer) -> None:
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
                while self.is_cut:
                    await asyncio.sleep(0.05)
                if not data:
                    return
                writer.write(data)
                await writer.drain()
        finally:
            receiving.cancel()
            writer.close()
