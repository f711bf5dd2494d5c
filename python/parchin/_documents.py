"""Reading whatever a retriever returns, and asking it for more."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import _checks
from .errors import InvalidType

TEXT_FIELDS = ("text", "page_content", "content")
SOURCE_FIELDS = ("source", "id", "id_")
COUNT_PARAMETERS = ("k", "top_k", "n", "n_results", "limit")


def text_of(document: Any) -> object:
    document = _without_score(document)
    if isinstance(document, str):
        return document
    for name in TEXT_FIELDS:
        if (text := _field(document, name)) is not None:
            return text
    raise InvalidType(
        f"a {type(document).__name__} has no `text`, `page_content` or `content`; say where a "
        "document's text is with `text=lambda document: …`"
    )


def source_of(document: Any) -> object:
    document = _without_score(document)
    if isinstance(document, str):
        return None
    holders = (document, _field(document, "metadata"), _field(document, "meta"))
    found = (_field(holder, name) for name in SOURCE_FIELDS for holder in holders)
    return next((source for source in found if source is not None), None)


def ranked(documents: Any) -> Iterator[Any]:
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise InvalidType(f"documents must come in a list, not as {type(documents).__name__}")
    return iter(documents)


def asker(search: Callable[..., Any]) -> Callable[[str, int], Any] | None:
    """`search` as a function of the question and a count, if it takes a count."""
    _checks.function(search, "search")
    try:
        parameters = list(inspect.signature(search).parameters.values())[1:]
    except (TypeError, ValueError):
        return None
    by_name = {it.name for it in parameters if it.kind is not it.POSITIONAL_ONLY}
    for name in COUNT_PARAMETERS:
        if name in by_name:
            return lambda question, count: search(question, **{name: count})
    if any(it.kind < it.VAR_POSITIONAL and it.default is it.empty for it in parameters):
        return search
    return None


def _without_score(document: Any) -> Any:
    is_pair = isinstance(document, tuple) and len(document) == 2
    return document[0] if is_pair and hasattr(document[1], "__float__") else document


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
