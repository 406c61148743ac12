from inspan import LocalAuthStore, LocalSettingsStore, MemoryAuthStore, MemorySettingsStore
from inspan.testing import AuthStoreKit, SettingsStoreKit


class TestMemoryAuthStore(AuthStoreKit):
    def store(self, tmp_path):
        return MemoryAuthStore()


class TestLocalAuthStore(AuthStoreKit):
    def store(self, tmp_path):
        return LocalAuthStore(tmp_path, tmp_path / "home")


class TestMemorySettingsStore(SettingsStoreKit):
    def store(self, tmp_path):
        return MemorySettingsStore()


class TestLocalSettingsStore(SettingsStoreKit):
    def store(self, tmp_path):
        return LocalSettingsStore(tmp_path, tmp_path / "home")
