import pytest

from everlearn.core.engine import current_engine, use_engine
from everlearn.core.errors import InputError


def test_a_mistyped_engine_is_refused_and_changes_nothing():
    with use_engine("plain"):
        with pytest.raises(InputError, match="Did you mean 'auto'"), use_engine("Auto"):
            pass
        assert current_engine() == "plain"
