from .cases import case, parametrizer, shared_pool
from .doors import DOORS

__all__ = ["case", "shared_pool"]

pytest_generate_tests = parametrizer(DOORS, "local")
