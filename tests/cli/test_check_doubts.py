import numpy as np
import pytest
from PIL import Image

from tests.cli.support import save, use_reader


def test_content_only_in_the_alpha_channel(cli, photos):
    for name, colour in (("dark", (0, 0, 0)), ("light", (255, 255, 255))):
        picture = Image.new("RGBA", (8, 8), (*colour, 0))
        picture.putpixel((1, 1), (*colour, 255))
        picture.save(photos / f"red/{name}.png")
    Image.new("RGBA", (8, 8), (0, 0, 0, 90)).save(photos / "red/blank.png")
    result = cli("check", photos, "--json", "--background", "none", "--workers", 0)
    dark, light = result.report["warnings"]
    assert "dark.png" in dark and "light.png" in light and "alpha channel" in dark
    assert (result.status, result.report["good"]) == (0, 9)
    for options, vanishes in ((), "light.png"), (("--background", "black"), "dark.png"):
        result = cli("check", photos, "--json", "--workers", 0, *options)
        [bad] = result.report["bad"]
        assert bad["path"].endswith(vanishes) and "vanishes" in bad["reason"]
        assert (result.status, result.report["warnings"]) == (1, [])


def test_white_is_told_on_the_command_line(cli, photos):
    Image.fromarray(np.full((8, 8), 4095, np.uint16)).save(photos / "red/deep.png")
    [bad] = cli("check", photos, "--json", "--workers", 0).report["bad"]
    assert bad["path"].endswith("deep.png") and "white" in bad["reason"]
    assert cli("check", photos, "--json", "--workers", 0, "--white", 4095).report["bad"] == []


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("cat cat dog dog", []),
        ("cat cat cat cat", ["Every sample has the same class, 'cat'"]),
        ("1 2 3 4 4", ["There are 4 classes for 5 samples"]),
        ("cat cat None None", ["The class 'None' may be a missing value"]),
    ],
)
def test_classes_that_are_probably_not_meant(cli, tmp_path, labels, expected):
    save(tmp_path / "a.png")
    (tmp_path / "list.txt").write_text("".join(f"a.png {label}\n" for label in labels.split()))
    warnings = cli("check", "list.txt", "--json", "--workers", 0).report["warnings"]
    assert len(warnings) == len(expected) and all(map(str.startswith, warnings, expected))


def test_what_the_source_said_is_in_the_report(cli, photos):
    (photos / "red/x.jxl").touch()
    result = cli("check", photos, "--workers", 0)
    assert "x.jxl" in result.out.partition("Legal, but probably not meant")[2]


def test_a_rejection_shows_its_reason(cli, monkeypatch):
    def fussy(sample, ctx):
        return ctx.reject("too small") if sample["x"] else None

    config = use_reader(monkeypatch, [{"x": 1}, {"x": 0}], [fussy])
    assert "too small" in cli("check", config, "--workers", 0).out
    rejected = cli("check", config, "--json").report["rejected"]
    assert [each["reason"] for each in rejected] == ["too small", "rejected"]
