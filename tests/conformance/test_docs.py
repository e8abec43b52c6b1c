"""Every Python snippet in the manual runs, and every link in it leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from PIL import Image

from tests.conformance import ROOT
from tests.conformance.test_s3 import client, endpoint  # noqa: F401

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
# These need a device or a cluster, and run with the tests that have one.
ELSEWHERE = ("docs/cuda.md", "docs/scale-out.md")
# The trainers report on standard error.
TALKATIVE = ("docs/trainers.md",)
SNIPPETS = {
    name: "\n".join(code)
    for name, text in PAGES.items()
    if (code := re.findall(r"```python\n(.*?)```", text, re.DOTALL)) and name not in ELSEWHERE
}


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets_run(page, tmp_path, request):
    code = SNIPPETS[page]
    Image.new("RGB", (300, 200), "teal").save(tmp_path / "photo.jpg")
    (tmp_path / "ILSVRC2012").mkdir()
    shutil.copy(tmp_path / "photo.jpg", tmp_path / "ILSVRC2012")
    (tmp_path / "train_list.txt").write_text("photo.jpg 1\n" * 4)
    for number in range(20):
        (folder := tmp_path / "photos" / ("cats", "dogs")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.effect_noise((120, 90), 5 * number).convert("RGB").save(folder / f"{number}.jpg")
    if "shards/" in code:
        (tmp_path / "shards").mkdir()
        (tmp_path / "photo.cls").write_text("1")
        for number in range(128):
            with tarfile.open(tmp_path / f"shards/train-{number:03}.tar", "w") as shard:
                for name in ("photo.jpg", "photo.cls"):
                    shard.add(tmp_path / name, name)
    if "s3://" in re.sub(r"# .*", "", code):
        assert "http://127.0.0.1:9000" in code
        code = code.replace("http://127.0.0.1:9000", request.getfixturevalue("endpoint"))
        s3 = request.getfixturevalue("client")
        s3.create_bucket(Bucket="my-bucket")
        s3.upload_file(str(tmp_path / "photo.jpg"), "my-bucket", "imagenet/photo.jpg")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=offline, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr == "" or page in TALKATIVE


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
