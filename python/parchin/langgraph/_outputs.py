"""Screening a tool's message to the model, whether it comes alone or inside a `Command`."""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import Command, Send

from .. import _native
from .._adapter import results


def screen(permit: _native.Permit, output: object, call_id: str | None) -> None:
    """Changes `output` in place. Artifacts and other state are not for the model, and are left."""
    replies = [output] if isinstance(output, ToolMessage) else list(_replies(output, call_id))
    fields = [vars(it) if isinstance(it, ToolMessage) else it for it in replies]
    # A hand-off carries copies of its one reply.
    content = fields[0].get("content", "") if fields else ""
    failed = any(it.get("status") == "error" for it in fields)
    with results.ending(permit):
        if isinstance(content, list):
            screened = results.screen_parts(permit, content, failed, _block, _text)
        else:
            screened = results.screen(permit, content, failed)
    for it in fields:
        it["content"] = screened.content


def _replies(value: object, call_id: str | None) -> Iterator[ToolMessage | dict[str, Any]]:
    if isinstance(value, ToolMessage):
        if value.tool_call_id == call_id:
            yield value
    elif isinstance(value, Command):
        yield from _replies([value._update_as_tuples(), value.goto], call_id)
    elif isinstance(value, Send):
        yield from _replies(value.arg, call_id)
    elif isinstance(value, dict):
        if "content" in value and value.get("tool_call_id", ...) == call_id:
            yield value
        else:
            yield from _replies(list(value.values()), call_id)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _replies(item, call_id)


def _text(text: str) -> Any:
    return {"type": "text", "text": text}


def _block(part: Any) -> dict[str, Any]:
    block = dict(part if isinstance(part, dict) else _text(str(part)))
    image = block.get("image_url")
    if media := results.media(image.get("url") if isinstance(image, dict) else image):
        del block["image_url"]
        return block | media | {"type": "image"}
    if "base64" in block:
        block["data"] = block.pop("base64")
    if "mime_type" in block:
        block["mimeType"] = block.pop("mime_type")
    return block
