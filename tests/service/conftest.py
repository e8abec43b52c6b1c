from tests.engine.conftest import photos, pool, warm_pool

__all__ = ["photos", "pool", "warm_pool"]
