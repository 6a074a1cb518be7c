"""Agents made of the A2A SDK alone, each under a path of its own. Prints its URL.

A task's first word says what to do. `/log` gives what has come in since it was last read.
"""

import asyncio
import gzip
import json
import socket

import uvicorn
from a2a.helpers import new_data_part, new_raw_part, new_task_from_user_message, new_url_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, Message, Part, Role, TaskState
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from starlette.routing import Mount, Route

log = []
released = asyncio.Event()


class Worker(AgentExecutor):
    def __init__(self, name):
        self.name = name

    async def execute(self, context, queue):
        text = context.get_user_input()
        log.append({"agent": self.name, "text": text, "message": MessageToDict(context.message)})
        word, _, rest = text.partition(" ")
        if word == "bare":
            reply = Message(message_id="m", role=Role.ROLE_AGENT, parts=[Part(text=rest)])
            return await queue.enqueue_event(reply)
        task = TaskUpdater(queue, context.task_id, context.context_id)

        def say(text, **metadata):
            named = {f"workbench/{key}": value for key, value in metadata.items()}
            return task.new_agent_message([Part(text=text)], named)

        if context.current_task:
            word, rest = "echo", f"heard {text}"
            if text == "again":
                return await task.requires_input(say("And which year?"))
        else:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        if self.name == "choosy":
            return await task.reject(say("Not my kind of work"))
        await task.start_work(say("Looking it up"))
        match word:
            case "fail":
                return await task.failed(say(rest))
            case "reject":
                return await task.reject(say(rest))
            case "status":
                return await task.complete(say(rest))
            case "ask":
                return await task.requires_input(say(rest))
            case "signin":
                return await task.requires_auth(say(rest))
            case "approve":
                return await task.requires_input(say(rest, approval_id="a1", may_approve=True))
            case "approval-id":
                return await task.requires_input(say("May I?", approval_id=rest))
            case "operator":
                asks = say(rest, approval_id="a1", may_approve=False)
                await task.update_status(TaskState.TASK_STATE_INPUT_REQUIRED, asks)
                await released.wait()
                released.clear()
                await task.add_artifact([Part(text="released")])
            case "hang":
                await asyncio.Event().wait()
            case "chunks":
                for place, piece in enumerate(rest.split("|")):
                    await task.add_artifact([Part(text=piece)], "a", append=place > 0)
            case "parts":
                parts = [
                    new_data_part({"total": 42, "id": 9007199254740993}),
                    new_url_part("https://example.com/r.pdf"),
                    new_raw_part(b"a,b", "text/csv"),
                    new_raw_part(b"\xff\x00", "image/png", "c.png"),
                ]
                await task.add_artifact(parts)
            case "long":
                await task.add_artifact([Part(text='"' * int(rest))])
            case "file":
                for place, piece in enumerate([b"\xff\x00", b"\x01"]):
                    part = new_raw_part(piece, "application/zip", rest)
                    await task.add_artifact([part], "f", append=place > 0)
            case _:
                await task.add_artifact([Part(text=f"{self.name}: {rest}")])
        return await task.complete()

    async def cancel(self, context, queue):
        log.append({"agent": self.name, "cancelled": context.task_id})
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


def agent(name, skill, *, streaming=True, binding="JSONRPC", version="1.0", post=None, **more):
    """`post` answers in the agent's place, if it gives a response."""
    extensions = [{"uri": "urn:workbench:a2a:v1"}] if more.get("knows_repeats") else []
    interface = {"protocolBinding": binding, "protocolVersion": version}
    fields = {
        "name": name.title(),
        "description": f"The {name} agent\x1b[2J",
        "version": "1",
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "supportedInterfaces": [{"url": more.get("url", f"{URL}/{name}/"), **interface}],
        "capabilities": {"streaming": streaming, "extensions": extensions},
        "skills": [{"id": skill, "name": "Work", "description": "Does it", "tags": ["numbers"]}],
    }
    card = ParseDict(fields, AgentCard())
    handler = DefaultRequestHandler(Worker(name), InMemoryTaskStore(), card)
    routes = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=version == "0.3")
    routes = create_rest_routes(handler) if binding == "HTTP+JSON" else routes
    middleware = [Middleware(post)] if post else []
    return Mount(f"/{name}", routes=create_agent_card_routes(card) + routes, middleware=middleware)


def answering(response):
    def wrap(app):
        return lambda scope, *io: (response if scope["method"] == "POST" else app)(scope, *io)

    return wrap


def cutting_streams(app):
    """Every stream breaks after its first event, while the work goes on."""

    async def cut(scope, receive, send):
        is_stream = (b"accept", b"text/event-stream") in scope["headers"]
        sent = 0

        async def send_some(message):
            nonlocal sent
            if (sent := sent + 1) <= 2 or not is_stream:
                await send(message)

        await app(scope, receive, send_some)

    return cut


def stalling_streams(app):
    """Every stream stays open after its first event, and says no more."""

    async def stall(scope, receive, send):
        await cutting_streams(app)(scope, receive, send)
        if (b"accept", b"text/event-stream") in scope["headers"]:
            await receive()

    return stall


def losing_first_tries(app):
    seen = set()

    async def lose(scope, receive, send):
        first = await receive()
        message = json.loads(first.get("body") or "{}").get("params", {}).get("message")
        if message and message["messageId"] not in seen:
            seen.add(message["messageId"])
            log.append({"lost": message["messageId"]})
            return await Response(status_code=502)(scope, receive, send)
        waiting = [first]

        async def replay():
            return waiting.pop() if waiting else await receive()

        return await app(scope, replay, send)

    return lose


async def endless(scope, receive, send):
    async def blocks():
        yield b"data: "
        for _ in range(30):
            yield b"x" * 2**20

    await StreamingResponse(blocks(), media_type="text/event-stream")(scope, receive, send)


async def read_log(request):
    entries, log[:] = log[:], []
    return JSONResponse(entries)


async def release(request):
    released.set()
    return Response()


async def never(request):
    await request.body()
    await request.receive()
    return Response()


def noting(app):
    async def note(scope, receive, send):
        if scope["type"] == "http" and scope["path"] != "/log":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            log.append({"path": scope["path"], "headers": headers})
        await app(scope, receive, send)

    return note


def card_route(name, response):
    return Route(f"/{name}/.well-known/agent-card.json", response)


listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
for listener in listeners:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
URL, OTHER_ORIGIN = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)
PACKED = Response(gzip.compress(b"{}"), headers={"content-encoding": "gzip"})
ROUTES = [
    Route("/log", read_log),
    Route("/release", release),
    agent("analyst", "sql"),
    agent("second", "sql"),
    agent("writer", "files"),
    agent("polled", "sql", streaming=False),
    agent("rest", "sql", binding="HTTP+JSON"),
    agent("old", "sql", version="0.3"),
    agent("grpc", "sql", binding="GRPC"),
    agent("choosy", "sql"),
    agent("cut", "sql", post=cutting_streams),
    agent("stalls", "sql", post=stalling_streams),
    agent("durable", "sql", knows_repeats=True),
    agent("lossy", "sql", knows_repeats=True, post=losing_first_tries),
    agent("anyhost", "sql", url=f"{URL.replace('127.0.0.1', 'localhost')}/anyhost/"),
    agent("slashless", "sql", url=f"{URL}/slashless"),
    agent("elsewhere", "sql", url=f"{OTHER_ORIGIN}/analyst/"),
    agent("forwards", "sql", post=answering(RedirectResponse(f"{OTHER_ORIGIN}/analyst/"))),
    agent("locked", "sql", post=answering(Response(status_code=401))),
    agent("busy", "sql", post=answering(Response(status_code=429))),
    agent("crashes", "sql", post=answering(Response(status_code=500))),
    agent("garbles", "sql", post=answering(JSONResponse({"result": {"task": 7}}))),
    agent("endless", "sql", post=answering(endless)),
    card_route("moved", RedirectResponse(f"{OTHER_ORIGIN}/analyst/.well-known/agent-card.json")),
    card_route("silent", never),
    card_route("webpage", Response("<html>")),
    card_route("hugecard", JSONResponse({"name": "x" * 2**21})),
    card_route("packed", PACKED),
]

if __name__ == "__main__":
    print(URL, OTHER_ORIGIN, flush=True)
    config = uvicorn.Config(noting(Starlette(routes=ROUTES)), log_level="critical")
    uvicorn.Server(config).run(listeners)
