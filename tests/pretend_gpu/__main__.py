"""`python -m tests.pretend_gpu tests/gpu` runs pytest with a pretend GPU behind the fixture `device`."""

import sys

import pytest

from tests.pretend_gpu import shim

shim.load()
sys.exit(pytest.main(sys.argv[1:]))
