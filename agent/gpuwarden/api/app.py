"""Checks requests, calls their routes, and turns every refusal into problem+json."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from gpuwarden.api import openapi
from gpuwarden.api.confirmation import CallerGoneError, Confirmation
from gpuwarden.api.connections import Connection, follow_requests
from gpuwarden.api.doors import Door, NoTokenError
from gpuwarden.api.messages import Problem
from gpuwarden.api.rations import TOO_MANY, TooManyError, ration_of
from gpuwarden.api.route import Agent, Call, Route
from gpuwarden.api.routes import ROUTES
from gpuwarden.errors import BadInputError, ConflictError, ForbiddenError, NotFoundError, StoreError
from gpuwarden.host.descriptors import is_shortage
from gpuwarden.host.service import LONGEST_TICK
from gpuwarden.model.validation import explain
from gpuwarden.node.node import Node
from gpuwarden.telemetry import CONTENT_TYPE, Feed

log = logging.getLogger(__name__)

LARGEST_BODY = 16 * 1024
BODY_PATIENCE = 10.0
STATUSES = {
    BadInputError: 422,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    StoreError: 507,
}


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> web.Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return web.Response(
        status=status,
        body=body.model_dump_json().encode(),
        content_type="application/problem+json",
        headers=headers,
    )


@web.middleware
async def _refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        is_json = error.errors()[0]["type"] != "json_invalid"
        return _problem(422 if is_json else 400, explain(error))
    except (BadInputError, ForbiddenError, NotFoundError, ConflictError, StoreError) as error:
        return _problem(STATUSES[type(error)], str(error))
    except NoTokenError as error:
        return _problem(401, str(error), {"WWW-Authenticate": "Bearer"})
    except TooManyError as error:
        refusal = _problem(429, str(error), {"Retry-After": "1"})
        refusal.force_close()  # So that the rest of a flood is not even parsed.
        return refusal
    except CallerGoneError as error:
        return _problem(400, f"{error}; keep the connection open until the answer comes")
    except web.HTTPRequestEntityTooLarge:
        return _problem(413, f"the body is over the limit of {LARGEST_BODY} bytes")
    except web.HTTPException as error:
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return _problem(error.status, f"{error.reason}; /openapi.json lists the routes", allowed)
    except TimeoutError:
        return _problem(408, f"the body did not arrive within {BODY_PATIENCE:g} s")
    except (web.RequestPayloadError, ConnectionError):
        return _problem(400, "the body could not be read")
    except Exception as error:
        if isinstance(error, OSError) and is_shortage(error):
            return _problem(503, f"the agent cannot do that now ({error.strerror})")
        log.exception("a request failed")
        return _problem(500, "the agent failed; see its log")


async def _read_body(request: web.Request, model: type[BaseModel]) -> BaseModel:
    if (request.content_length or 0) > LARGEST_BODY:
        raise web.HTTPRequestEntityTooLarge(LARGEST_BODY, request.content_length or 0)
    async with asyncio.timeout(BODY_PATIENCE):
        raw = await request.read()
    return model.model_validate_json(raw.removeprefix(b"\xef\xbb\xbf"))


async def _serve_metrics(feed: Feed, _request: web.Request) -> web.Response:
    return web.Response(body=await feed.exposition(), headers={"Content-Type": CONTENT_TYPE})


async def _serve_probe(node: Node, _request: web.Request) -> web.Response:
    """A sick GPU or a silent API server is no failure here, since a restart would mend neither."""
    problems = node.services.problems.listed()
    if any(time.monotonic() - card.ticked_at > LONGEST_TICK for card in node.cards):
        return _problem(503, "; ".join(["a GPU's loop has stalled", *problems]))
    return web.json_response({"status": "degraded" if problems else "ok", "problems": problems})


def make_metrics_app(node: Node, feed: Feed) -> web.Application:
    """For a scraper or a probe, which should not need a token that can change limits."""
    app = web.Application(middlewares=[follow_requests], client_max_size=LARGEST_BODY)
    app.router.add_get("/metrics", partial(_serve_metrics, feed))
    app.router.add_get("/healthz", partial(_serve_probe, node))
    return app


def make_app(agent: Agent, door: Door) -> web.Application:
    @web.middleware
    async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
        user = Connection.of(request).user
        ration = None if user is None else ration_of(user)
        if ration and not ration.allows_request():
            raise TooManyError(TOO_MANY)
        door.check(request)
        with ration.charged() if ration and request.method in ("GET", "HEAD") else nullcontext():
            return await handler(request)

    async def serve(route: Route, request: web.Request) -> web.Response:
        confirmation = Confirmation(request)
        caller = replace(await door.caller(request, route.access), confirm=confirmation.confirm)
        # A `run` that waits in the queue repeats its request, and that changes nothing.
        is_change = route.method != "GET" and route.path != "/v1/runs"
        if is_change and (user := Connection.of(request).user) is not None:
            ration_of(user).take_change()
        query = route.query.model_validate(dict(request.query))
        if route.body is None and request.body_exists:
            # Ignoring {"gpu": 1} in a DELETE would drop the override on every GPU.
            return _problem(400, f"{route.method} takes no body; put options in the query string")
        body = await _read_body(request, route.body) if route.body else None
        call = Call(**vars(agent), caller=caller, path=request.match_info, query=query, body=body)
        answer = await confirmation.around(partial(route.handler, call))
        return web.json_response(
            text=answer if isinstance(answer, str) else answer.model_dump_json()
        )

    async def serve_metrics(request: web.Request) -> web.Response:
        await door.caller(request, "operator")
        return await _serve_metrics(agent.feed, request)

    async def serve_openapi(request: web.Request) -> web.Response:
        await door.caller(request, "own")
        return web.json_response(openapi.document())

    app = web.Application(
        middlewares=[follow_requests, _refusals, authenticate], client_max_size=LARGEST_BODY
    )
    app.router.add_get("/metrics", serve_metrics)
    for route in ROUTES:
        path = route.path.replace("{tenant}", "{tenant:[^/]+}")
        app.router.add_route(route.method, path, partial(serve, route))
    app.router.add_get("/openapi.json", serve_openapi)
    return app
