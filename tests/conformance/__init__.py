import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = Path(os.environ.get("ASYNCREADER_REFERENCE", ROOT.parent / "shared")).resolve()
