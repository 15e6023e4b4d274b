"""The routes of `serve --mcp`, and who has a place. Importing this needs the `mcp` extra."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from envharness.agents.mcp.endpoint import answer, has_sessions, refusal
from envharness.agents.mcp.tools import Toolbox, encodable
from envharness.core.errors import EnvHarnessError, InputError, unknown
from envharness.integrations.to_mcp.game import Game, checked_choice
from envharness.integrations.to_mcp.session import Session
from envharness.layers.stack_set import TaskTable

SESSION_HEADER = "mcp-session-id"
_SECONDS_TO_CLOSE = 5


@dataclass
class _Place:
    """A client's session, or an episode that a harness has opened."""

    game: Game
    toolbox: Toolbox
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    requests: int = 0
    """How many are under way."""
    last_used: float = field(default_factory=time.monotonic)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self.last_used = time.monotonic()


class McpApp(Starlette):
    def __init__(self, table: TaskTable, max_sessions: int, idle_timeout: float) -> None:
        self._table, self._max_sessions, self._idle_timeout = table, max_sessions, idle_timeout
        self._places: dict[str, _Place] = {}
        any_method = ["GET", "POST", "DELETE"]
        routes = [
            Route("/mcp", self._session, methods=any_method),
            Route("/mcp/{id}", self._episode, methods=any_method),
            Route("/tasks", self._tasks),
            Route("/episodes", self._open_episode, methods=["POST"]),
            Route("/episodes/{id}/finish", self._finish_episode, methods=["POST"]),
            Route("/health", lambda request: JSONResponse({"status": "healthy"})),
        ]
        faults = (HTTPException, EnvHarnessError, ClientDisconnect)
        super().__init__(
            routes=routes,
            exception_handlers=dict.fromkeys(faults, _error_reply),
            lifespan=self._lifespan,
        )

    # For a client that runs its own episodes

    async def _session(self, request: Request) -> Response:
        if request.method == "GET":
            return Response(status_code=405, headers={"Allow": "POST, DELETE"})
        if SESSION_HEADER not in request.headers:
            return await self._open_session(request)
        place = self._place(request.headers[SESSION_HEADER], Session)
        if request.method == "DELETE":
            await self._free(place)
            return Response(status_code=204)
        with place.in_use():
            return await answer(place.toolbox, request)

    async def _open_session(self, request: Request) -> Response:
        message = await _json_object(request)
        # A client of the later protocol falls back on the handshake when it is refused so.
        if message.get("method") != "initialize" or not has_sessions(request):
            raise InputError(
                "Begin with `initialize`, and send its Mcp-Session-Id from then on. For a URL "
                "that needs no session, POST to /episodes."
            )
        choice: dict[str, Any] = dict(request.query_params)
        with contextlib.suppress(KeyError, ValueError):
            choice["seed"] = int(choice["seed"])
        game = Game(self._table)
        place = _Place(game, Session(game, self._table, is_fixed=bool(choice)))
        await self._admit(place, choice)
        with place.in_use():
            response = await answer(place.toolbox, request)
        if response.status_code == 200 and "result" in json.loads(bytes(response.body)):
            response.headers[SESSION_HEADER] = place.id
        else:
            await self._free(place)
        return response

    # For a harness, which hands its agent one episode's URL

    async def _tasks(self, request: Request) -> Response:
        return JSONResponse({"tasks": list(self._table)})

    async def _open_episode(self, request: Request) -> Response:
        choice = await _json_object(request)
        game = Game(self._table)
        await self._admit(place := _Place(game, game), choice)
        opened = {
            "url": f"{request.base_url}mcp/{place.id}",
            "finish_url": f"{request.base_url}episodes/{place.id}/finish",
            "task": game.task,
            "seed": game.seed,
            "goal": encodable(game.goal),
            "system_prompt": encodable(game.instructions()),
        }
        return JSONResponse(opened, 201)

    async def _episode(self, request: Request) -> Response:
        place = self._place(request.path_params["id"], Game)
        with place.in_use():
            return await answer(place.toolbox, request)

    async def _finish_episode(self, request: Request) -> Response:
        fields = await _json_object(request)
        for key in fields.keys() - {"answer"}:
            raise unknown("field", key[:60], ["answer"])
        if not isinstance(last_words := fields.get("answer"), str | None):
            raise InputError("`answer` must be a string.")
        place = self._place(request.path_params["id"], Game)
        try:
            with place.in_use():
                if last_words:
                    await place.game.say_last(last_words)
                return JSONResponse(await place.game.finish())
        finally:
            await self._free(place)

    # Places

    async def _admit(self, place: _Place, choice: dict[str, Any]) -> None:
        for key in choice.keys() - {"task", "seed"}:
            raise unknown("field", key[:60], ["task", "seed"])
        task, seed = checked_choice(self._table, choice.get("task"), choice.get("seed"))
        if len(self._places) >= self._max_sessions:
            raise HTTPException(503, f"All {self._max_sessions} sessions are in use. Try later.")
        self._places[place.id] = place
        try:
            with place.in_use():
                await place.game.start(task, seed)
        except EnvHarnessError:
            await self._free(place)
            raise

    def _place(self, id: str, kind: type) -> _Place:
        if (place := self._places.get(id)) is None or not isinstance(place.toolbox, kind):
            raise HTTPException(
                404, "There is no such session. It has ended, or was idle too long."
            )
        return place

    async def _free(self, *places: _Place) -> None:
        closing = [p.game.close() for p in places if self._places.pop(p.id, None)]
        if closing:
            await asyncio.wait(map(asyncio.wrap_future, closing), timeout=_SECONDS_TO_CLOSE)

    async def _free_the_abandoned(self) -> None:
        while True:
            await asyncio.sleep(min(self._idle_timeout / 4, 1))
            too_old = time.monotonic() - self._idle_timeout
            places = self._places.values()
            await self._free(*(p for p in places if not p.requests and p.last_used < too_old))

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(self._free_the_abandoned())
        try:
            yield
        finally:
            sweeper.cancel()
            await self._free(*self._places.values())


async def _json_object(request: Request) -> dict[str, Any]:
    try:
        fields = json.loads(await request.body() or b"{}")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InputError("The request's body must be one JSON object.")
    request.state.request_id = fields.get("id")
    return fields


async def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 400 if isinstance(error, InputError) else 500, str(error)
    request_id = getattr(request.state, "request_id", None)
    is_an_id = type(request_id) is int or (isinstance(request_id, str) and request_id.isascii())
    return refusal(status, encodable(message), request_id if is_an_id else None)
