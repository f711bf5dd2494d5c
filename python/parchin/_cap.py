"""Pointing a model client at the proxy that runs inside this process."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from . import _checks
from .errors import InvalidType, InvalidValue

if TYPE_CHECKING:
    from ._guard import Guard
    from ._session import Session

Api = Literal["openai", "anthropic"]

SERVING: set["Guard"] = set()
"""A client knows only a URL, so this keeps its guard, with that guard's gates, until `close`."""

_CLIENTS: dict[tuple[str, str], Api] = {
    ("openai", "OpenAI"): "openai",
    ("openai", "AsyncOpenAI"): "openai",
    ("anthropic", "Anthropic"): "anthropic",
    ("anthropic", "AsyncAnthropic"): "anthropic",
}


def base_url(session: "Session", api: Api, upstream: str | None, guarded: Iterable[str]) -> str:
    if api not in ("openai", "anthropic"):
        raise InvalidValue('`api` must be "openai" or "anthropic"')
    names = _checks.names(guarded, "guarded")
    root = session._native.proxy(session.id, api, _checks.optional_name(upstream, "upstream"))
    session._native.note_guarded({name: name for name in names})
    SERVING.add(session.guard)
    return f"{root}/v1" if api == "openai" else root


def capped(session: "Session", client: Any, guarded: Iterable[str]) -> Any:
    url = base_url(session, _api_of(client), str(client.base_url), guarded)
    return client.with_options(base_url=url)


def _api_of(client: object) -> Api:
    """The SDKs' clients for clouds are refused, since they build or sign addresses of their own."""
    kinds = ((it.__module__.partition(".")[0], it.__name__) for it in type(client).__mro__)
    nearest = next((it for it in kinds if it[0] in ("openai", "anthropic")), None)
    if nearest not in _CLIENTS:
        raise InvalidType(
            "`client` must be OpenAI, AsyncOpenAI, Anthropic or AsyncAnthropic, not "
            f"{type(client).__name__}. Give any other client `session.base_url()` as its base URL"
        )
    return _CLIENTS[nearest]
