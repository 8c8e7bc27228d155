import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def run():
    """Runs a command that must succeed, or with `fails` fail. None unsets a variable."""

    def run(*command, cwd=None, fails=False, **variables):
        merged = os.environ | variables
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        done = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done

    return run
