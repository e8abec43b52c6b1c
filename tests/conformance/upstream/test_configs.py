"""The configs that need parts of upstream's. survey.py does the work, beside each project."""

import json

import pytest

from tests.conformance.upstream.projects import finish, installed, older_packages, start

pytestmark = pytest.mark.long

# They name parts that came after paddleclas 2.4.2. AdaFace's evaluation needs bcolz.
TOO_NEW = (
    "CAE__",
    "GeneralRecognitionV2__",
    "PULC__",
    "ResNet50_UReID",
    "metric_learning",
    "ssl__",
)
FAMILIES = {
    "paddleclas": {
        "workers": ["quick_start__MobileNetV1_retrieval"],
        "compare": ["softmax_triplet_with_center", "Vehicle__ResNet50.yaml"],
    },
    "paddleocr": {
        "workers": ["table__SLANet.yml", "PP-FormulaNet-S"],
        "compare": ["LaTeX", "re_layoutlmv2", "rotnet", "det_mv3_pse", "sr__", "robustscanner"],
    },
    "paddlevideo": {"workers": ["agcn_fsd"], "compare": ["ms_tcn_50salads", "attention_lstm"]},
}


@pytest.mark.parametrize("project", FAMILIES)
def test_all_build_and_each_family_gives_upstreams_batches(project, reference, tmp_path):
    pytest.importorskip("paddle")
    folders = [installed(project), *([] if project == "paddleclas" else [older_packages()])]
    deeper = [f"{depth}:{name}" for depth, names in FAMILIES[project].items() for name in names]
    survey = "-m", "tests.conformance.upstream.survey", project, "build:", *deeper
    [output] = finish(start(folders, *survey, cwd=tmp_path))
    results = [json.loads(line[7:]) for line in output.splitlines() if line.startswith("RESULT ")]
    assert len(results) == len(list((reference / "uncovered-configs" / project).iterdir()))
    assert sum(depth != "build" for _, depth, _ in results) == len(deeper)
    assert [each for each in results if bool(each[2]) != each[0].startswith(TOO_NEW)] == []


def test_the_figure_in_the_guide(reference):
    names = [path.name for path in (reference / "uncovered-configs").glob("*/*")]
    assert (len(names), sum(not name.startswith(TOO_NEW) for name in names)) == (101, 86)


@pytest.mark.parametrize("project", ["paddleocr", "paddlevideo"])
def test_parts_among_ours(project, reference, tmp_path):
    pytest.importorskip("paddle")
    script = "-m", "tests.conformance.upstream.among_ours", project
    assert finish(start([installed(project)], *script, cwd=tmp_path))[0].endswith("passed\n")
