from tests.engine.conftest import photos, pool

__all__ = ["photos", "pool"]
