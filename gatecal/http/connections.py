"""Closing connections that bring no request. uvicorn times only the silence after an answer."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_SECONDS_FOR_HEADERS = 10


class TimedConnection(HttpToolsProtocol):
    """No timer runs between a request's headers and the end of its answer. The application times the body."""

    _closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_for_a_request()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        is_idle = self.timeout_keep_alive_task is not None
        if not is_idle and (self.cycle is None or self.cycle.response_complete):
            self._close_soon()

    def on_message_begin(self) -> None:
        self._unset_keepalive_if_required()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._stay_open()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self.cycle.more_body:  # It was answered before its body had come.
            self._close_soon()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle.response_complete:  # That body has come after all.
            self._stay_open()
            self._wait_for_a_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stay_open()
        super().connection_lost(exc)

    def _wait_for_a_request(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def _close_soon(self) -> None:
        """Further bytes do not put it off."""
        self._closing = self._closing or self.loop.call_later(_SECONDS_FOR_HEADERS, self.transport.close)

    def _stay_open(self) -> None:
        if self._closing:
            self._closing.cancel()
            self._closing = None
