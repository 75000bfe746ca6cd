"""Makes the examples importable, as they are for a script run from their folder."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[3] / "examples"))


@pytest.fixture
def refusal(main, capsys):
    """Runs the test module's `main`, which must fail, and gives its one line of error."""

    def refusal(*arguments):
        assert main(list(map(str, arguments))) == 1
        output, error = capsys.readouterr()
        assert (output, error.count("\n")) == ("", 1)
        return error

    return refusal
