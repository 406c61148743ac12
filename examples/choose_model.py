"""The examples' model: a real one when INSPAN_MODEL names it, and otherwise a script.

For a local server or a gateway, set INSPAN_URL too: INSPAN_MODEL=local:llama3.1 INSPAN_URL=http://localhost:11434/v1
"""

import os

from inspan import Endpoint, Models, Plugin
from inspan.models.providers import PROVIDERS
from inspan.testing import ScriptedModel


def choose_model(*script, then=None) -> Plugin:
    if not (model := os.environ.get("INSPAN_MODEL")):
        print("Model: scripted. Set INSPAN_MODEL, and INSPAN_URL for a local server, to use a real one.")
        return ScriptedModel(*script, then=then).plugin
    provider, url = model.partition(":")[0], os.environ.get("INSPAN_URL")
    print(f"Model: {model}, a real one.")
    is_local = url and provider not in PROVIDERS  # A provider's key must not go to a local server.
    endpoints = {provider: Endpoint(url=url)} if is_local else {}
    # A tiny local model may never stop by itself.
    return Models(model=model, endpoints=endpoints, max_output_tokens=300 if is_local else None)
