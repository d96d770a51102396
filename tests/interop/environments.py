"""The interpreters that tests run models in."""

import os
import sys

import pytest

OLD = "SLOTLENS_OLD_PYTHON"


@pytest.fixture(name="old_python")
def old_python_fixture():
    """Python 3.8 with torch 1.10. Without it the test is skipped, unless CI demands it."""
    if OLD not in os.environ:
        stop = pytest.fail if os.environ.get("SLOTLENS_REQUIRE_TOOLS") else pytest.skip
        stop(f"no model is run on Python 3.8 and torch 1.10, since {OLD} names no such interpreter")
    return os.environ[OLD]


@pytest.fixture(name="any_python")
def any_python_fixture():
    """The old one where there is one, since it also starts faster."""
    return os.environ.get(OLD, sys.executable)
