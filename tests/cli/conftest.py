import pytest

from asyncreader.base import host
from tests.cli.support import COLOURS, command_line, save


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(host, "default_workers", lambda: 0)  # Processes only where asked for.
    return command_line(capsys)


@pytest.fixture
def photos(tmp_path):
    """Plain images: three blue, two green and one red, with a list of them."""
    folder, lines = tmp_path / "photos", []
    for label, (name, colour) in enumerate(COLOURS.items()):
        for number in range(3 - label):
            lines.append(f"{name}/{number}.png {label}\n")
            save(folder / name / f"{number}.png", colour, (30 + 10 * number, 60))
    (folder / "list.txt").write_text("".join(lines))
    return folder
