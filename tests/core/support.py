import struct

from inspan import Agent, AssistantMessage, Media, ToolResult
from inspan.testing import ScriptedModel


def scripted(*answers, then=None, plugins=(), **options):
    """An agent on a scripted model, and that model."""
    model = ScriptedModel(*answers, then=then)
    return Agent.define([model.plugin, *plugins], **options), model


def png(width=1, height=1, size=64, name=None):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    return Media(header.ljust(size, b"\0"), "image/png", name)


def assert_well_formed(messages):
    """What every provider demands: each call is followed by its result, and no result stands alone."""
    awaited = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.call_id == awaited.pop(0)
        else:
            assert not awaited
            if isinstance(message, AssistantMessage):
                assert message.text or message.tool_calls
                awaited = [call.id for call in message.tool_calls]
    assert not awaited
