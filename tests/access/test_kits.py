from inspan import LocalAuthStore, LocalSettingsStore, MemoryAuthStore, MemorySettingsStore
from inspan.testing import AuthStoreKit, SettingsStoreKit


class TestMemoryAuthStore(AuthStoreKit):
    def store(self, folder):
        return MemoryAuthStore()


class TestLocalAuthStore(AuthStoreKit):
    def store(self, folder):
        return LocalAuthStore(folder, folder / "home")


class TestMemorySettingsStore(SettingsStoreKit):
    def store(self, folder):
        return MemorySettingsStore()


class TestLocalSettingsStore(SettingsStoreKit):
    def store(self, folder):
        return LocalSettingsStore(folder, folder / "home")
