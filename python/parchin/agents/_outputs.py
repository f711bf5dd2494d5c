"""Screening what a function tool returns, in each form that the SDK sends on to a model."""

import dataclasses
import json
from typing import Any

from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool import ValidToolOutputPydanticModelsTypeAdapter
from pydantic import ValidationError

from .. import _native, _records
from .._records import Screened
from ..errors import InvalidType, InvalidValue

Part = ToolOutputText | ToolOutputImage | ToolOutputFileContent


def screen(permit: _native.Permit, output: Any, failed: bool) -> Screened:
    try:
        if parts := _parts(output):
            return _screen_parts(permit, output, parts, failed)
        try:
            return _records.screened(output, permit.finish(output, failed, True))
        except InvalidType:
            text = str(output)  # What the SDK would make of it.
            return _records.screened(text, permit.finish(text, failed, True))
    except InvalidValue:
        permit.close("succeeded", "its result could not be screened")
        raise


def _screen_parts(permit: _native.Permit, output: Any, parts: list[Part], failed: bool) -> Screened:
    """As MCP blocks, an image is charged by its size in pixels and is never cut in the middle."""
    result = {"content": [_block(part) for part in parts]}
    screened = _records.screened(result, permit.finish(result, failed, True))
    if screened.content is result:
        return dataclasses.replace(screened, content=output)
    originals = {json.dumps(block): it for block, it in zip(result["content"], parts, strict=True)}
    kept = [
        originals.get(json.dumps(block))
        or ToolOutputText(text=block.get("text", json.dumps(block)))
        for block in screened.content["content"]
    ]
    return dataclasses.replace(screened, content=kept)


def _parts(output: Any) -> list[Part]:
    parts = []
    for item in output if isinstance(output, list | tuple) else [output]:
        if not (isinstance(item, Part) or (isinstance(item, dict) and "type" in item)):
            return []
        try:
            parts.append(ValidToolOutputPydanticModelsTypeAdapter.validate_python(item))
        except ValidationError:
            return []
    return parts


def _block(part: Part) -> dict[str, Any]:
    block = part.model_dump(exclude_none=True)
    for key in ("image_url", "file_data"):
        header, _, payload = block.get(key, "").partition(";base64,")
        if header.startswith("data:") and payload:
            del block[key]
            return block | {"mimeType": header.removeprefix("data:"), "data": payload}
    if "file_data" in block:
        block["data"] = block.pop("file_data")
    return block
