"""Screening what a function tool returns, in each form that the SDK sends on to a model."""

import dataclasses
from typing import Any

from agents import ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool import ValidToolOutputPydanticModelsTypeAdapter
from pydantic import ValidationError

from .. import _native
from .._adapter import results
from .._records import Screened
from ..errors import InvalidType

Part = ToolOutputText | ToolOutputImage | ToolOutputFileContent


def screen(permit: _native.Permit, output: Any, failed: bool) -> Screened:
    with results.ending(permit):
        if parts := _parts(output):
            screened = results.screen_parts(permit, parts, failed, _block, _text)
            is_same = screened.content is parts
            return dataclasses.replace(screened, content=output) if is_same else screened
        try:
            return results.screen(permit, output, failed)
        except InvalidType:
            return results.screen(permit, str(output), failed)  # What the SDK would make of it.


def _text(text: str) -> Part:
    return ToolOutputText(text=text)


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
        if media := results.media(block.get(key)):
            del block[key]
            return block | media
    if "file_data" in block:
        block["data"] = block.pop("file_data")
    return block
