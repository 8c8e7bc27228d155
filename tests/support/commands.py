"""For the pytest suites that build and run programs."""

import os
import subprocess


def run(*command, cwd=None, **variables):
    """What a command prints. It must succeed. None unsets a variable."""
    merged = os.environ | variables
    environment = {name: str(value) for name, value in merged.items() if value is not None}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
