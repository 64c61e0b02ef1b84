from tests.storage.locations import store_location

__all__ = ["store_location"]
