"""What `./dev bench` runs: `speed`, `quality` and `plots`, and their parts."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "build" / "bench"
