import pytest

from tests.clas.configs import write_list


@pytest.fixture(autouse=True)
def single_trainer(monkeypatch):
    for name in ("PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ID", "CPU_NUM"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def listed(tmp_path):
    return write_list(tmp_path, 23)


@pytest.fixture
def register(monkeypatch):
    from asyncreader.config import _operators

    monkeypatch.setattr(_operators, "_registered", {})
    return _operators.register_operator
