"""Screening a result for a model that has the paging tool."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from .. import _native, _records
from .._records import Screened
from ..errors import InvalidType, InvalidValue

P = TypeVar("P")


def screen(permit: _native.Permit, result: object, failed: bool) -> Screened:
    return _records.screened(result, permit.finish(result, failed, True))


def screen_parts(
    permit: _native.Permit,
    parts: Sequence[P],
    failed: bool,
    as_block: Callable[[P], dict[str, Any]],
    from_text: Callable[[str], P],
) -> Screened:
    """As MCP blocks, an image is charged by its size in pixels and is never cut in the middle.

    The content is `parts` itself, unless screening has changed one of them.
    """
    result = {"content": [as_block(part) for part in parts]}
    screened = screen(permit, result, failed)
    if screened.content is result:
        return dataclasses.replace(screened, content=parts)
    originals = {_key(block): it for block, it in zip(result["content"], parts, strict=True)}
    kept = [
        originals[key] if (key := _key(block)) in originals else from_text(block.get("text", key))
        for block in screened.content["content"]
    ]
    return dataclasses.replace(screened, content=kept)


def _key(block: object) -> str:
    return json.dumps(block, default=str)


def media(url: object) -> dict[str, str] | None:
    """The fields of an MCP block for what a `data:` URL holds."""
    header, _, payload = str(url).partition(";base64,")
    if header.startswith("data:") and payload:
        return {"mimeType": header.removeprefix("data:"), "data": payload}
    return None


@contextlib.contextmanager
def ending(permit: _native.Permit) -> Iterator[None]:
    """Ends the call in the log even if its result is refused."""
    try:
        yield
    except (InvalidValue, InvalidType):
        permit.close("succeeded", "its result could not be screened")
        raise
