from tests.gpu.checks import Checks


class TestOnDouble(Checks):
    pass
