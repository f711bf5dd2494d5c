"""Screening what a tool returns or raises, in each form that Pydantic AI sends on to a model."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from pydantic_ai import BinaryContent, TextContent, ToolReturn
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    SkipToolExecution,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
)
from pydantic_ai.messages import is_multi_modal_content, tool_return_ta

from .. import _native
from .._adapter import results
from .._permit import fail
from ..errors import InvalidType


def screen(permit: _native.Permit, output: Any, failed: bool = False) -> Any:
    """`output` itself, unless screening changes what the model would read of it."""
    with results.ending(permit):
        if not isinstance(output, ToolReturn):
            return _screen(permit, output, [], failed)
        value = _screen(permit, output.return_value, _items(output.content or []), failed)
    if value is output.return_value:
        return output
    return dataclasses.replace(output, return_value=value, content=None)


def end(permit: _native.Permit, error: BaseException) -> None:
    """Ends a call that raised. If the model may not read `error`, another is raised."""
    if isinstance(error, ApprovalRequired | CallDeferred):
        permit.close("interrupted", "the tool deferred the call")
    elif isinstance(error, SkipToolExecution):
        error.result = screen(permit, error.result)
    elif isinstance(error, ModelRetry | ToolFailed):
        if (text := screen(permit, error.message, True)) is not error.message:
            raise (ModelRetry if isinstance(error, ModelRetry) else ToolFailed)(text) from None
    elif isinstance(error, ToolRetryError | ToolFailedError):
        part: Any = error.tool_retry if isinstance(error, ToolRetryError) else error.tool_failed
        if (content := screen(permit, part.content, True)) is not part.content:
            raise type(error)(dataclasses.replace(part, content=content)) from None
    else:
        fail(permit, error)


def _screen(permit: _native.Permit, value: Any, extra: list[Any], failed: bool) -> Any:
    """`value` if nothing has changed, and otherwise what replaces both it and `extra`."""
    if isinstance(value, Iterator):
        raise InvalidType(f"parchin cannot see what a {type(value).__name__} holds. Return a list")
    if extra or any(map(is_multi_modal_content, _items(value))):
        parts = _items(value) + extra
        kept = results.screen_parts(permit, parts, failed, _block, str).content
        return value if kept is parts else kept
    plain = _plain(value)
    content = results.screen(permit, plain, failed).content
    return value if content is plain else content


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _plain(value: object) -> Any:
    """What the model gets, which includes computed fields and the work of custom serializers."""
    try:
        return tool_return_ta.dump_python(value, mode="json", by_alias=True)
    except ValueError as error:
        raise InvalidType(f"JSON cannot carry this tool's result: {error}") from None


def _block(part: Any) -> dict[str, Any]:
    if isinstance(part, BinaryContent):
        if part.media_type.startswith("text/"):
            return {"type": "text", "text": part.data.decode(errors="replace")}
        kind = "image" if part.is_image else "audio" if part.is_audio else "file"
        return {"type": kind, "mimeType": part.media_type, "data": part.base64}
    text = part.content if isinstance(part, TextContent) else _plain(part)
    if not isinstance(text, str):
        text = tool_return_ta.dump_json(text).decode()
    return {"type": "text", "text": text}
