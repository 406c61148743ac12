"""Test doubles and conformance kits. Each module loads when one of its names is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inspan.testing.mock_server import *  # noqa: F403
    from inspan.testing.scripted import ScriptedModel as ScriptedModel
    from inspan.testing.scripted import call as call
    from inspan.testing.session_kit import SessionLogKit as SessionLogKit
    from inspan.testing.store_kits import AuthStoreKit as AuthStoreKit
    from inspan.testing.store_kits import SettingsStoreKit as SettingsStoreKit
else:
    _MODULES = {
        "mock_server": (
            "MockAnswer",
            "MockCall",
            "MockError",
            "MockRaw",
            "MockReply",
            "MockRequest",
            "MockServer",
        ),
        "scripted": ("ScriptedModel", "call"),
        "session_kit": ("SessionLogKit",),
        "store_kits": ("AuthStoreKit", "SettingsStoreKit"),
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
