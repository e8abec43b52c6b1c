from tests.promises.cases import shared_pool, suite_for

__all__ = ["shared_pool"]

globals().update(suite_for(["torch", "from_reader"], "local"))
