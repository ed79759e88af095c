"""Decides who may ask anything of the server."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from .errors import ApiError, explain, respond

HEALTH_PATH = "/health"


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


class Guard:
    """Goes around the routes, and also answers for whatever they raise."""

    def __init__(self, app: ASGIApp, host: str, api_key: str | None) -> None:
        self._app, self._api_key = app, api_key
        self._names = {"localhost", host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = Headers(scope=scope)
            self._check_site(headers)
            if self._api_key and scope["path"] != HEALTH_PATH:
                _check_key(headers, self._api_key)
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            told = explain(error)
            await respond(told.to_json(), told.status)(scope, receive, send)

    def _check_site(self, headers: Headers) -> None:
        host = headers.get("host", "")
        # Another site can point its own name at this machine, but it cannot know the key.
        name = re.sub(r":\d+$", "", host).strip("[]").lower()
        if not (self._api_key or name in self._names or is_loopback(name)):
            raise ApiError("without a key, this server answers only to a loopback name", 403)
        is_own = headers.get("origin", f"http://{host}") == f"http://{host}"
        if not is_own or headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ApiError("this server refuses requests from other sites' web pages", 403)


def _check_key(headers: Headers, api_key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not hmac.compare_digest(given.encode(), api_key.encode()) or scheme.lower() != "bearer":
        raise ApiError(
            "the key is missing or wrong; send 'Authorization: Bearer KEY'",
            401,
            code="invalid_api_key",
        )
