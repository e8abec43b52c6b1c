"""What the package shows of itself."""

import ast
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "plugins"
# Paddle's configs and imports spell these, so its plugin has no choice.
NAMED_BY_PADDLE = {
    *("CenterCrop", "RandomCrop", "RandomFlip", "RandomResizedCrop"),
    *("DataLoader", "MultiScaleSampler", "Reader", "Sampler"),
}


def test_plugins_import_public_names_only():
    imported = [
        (node.module, alias.name)
        for path in PLUGINS.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "asyncreader"
        for alias in node.names
    ]
    assert imported
    for module, name in imported:
        assert "._" not in module and name in import_module(module).__all__, (module, name)


def test_no_two_classes_have_one_name():
    places = defaultdict(list)
    for path in [*(ROOT / "asyncreader").rglob("*.py"), *PLUGINS.rglob("*.py")]:
        dictated = NAMED_BY_PADDLE if "asyncreader_paddle" in path.parts else ()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef) and node.name not in dictated:
                places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert places["Reader"] == [str(Path("asyncreader/_reader.py"))]
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_importing_starts_nothing_and_loads_no_extra():
    code = (
        "import sys, threading, asyncreader, asyncreader_paddle.clas, asyncreader_paddle.ocr, "
        "asyncreader_paddle.video, asyncreader_paddle.bmn, asyncreader_paddle.feeder\n"
        "extras = {'av', 'cuda', 'lmdb', 'obstore', 'paddle', 'ray', 'rich', 'torch', 'typer'}\n"
        "extras |= {'huggingface_hub', 'timm', 'torchvision', 'transformers'}\n"
        "asyncreader.ops.for_model({'input_size': (3, 8, 8), 'mean': [0], 'std': [1]})\n"
        "print(threading.active_count(), extras & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("1 set()\n", "")
