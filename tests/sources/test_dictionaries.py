import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.sources.dictionaries import encoded


@settings(derandomize=True, deadline=None, database=None)
@given(
    prefix=st.text("a", max_size=14),
    ends=st.lists(st.text("ab\0é", max_size=3), max_size=40),
    skipped=st.integers(0, 3),
)
def test_codes_equal_arrows(prefix, ends, skipped):
    text = pa.array([prefix + end for end in ends], pa.string())[skipped:]
    assert encoded(text).equals(text.dictionary_encode())


@pytest.mark.parametrize("labels", [["a", None, "", "a"], range(512), range(513)])
def test_nulls_and_many_labels(labels):
    text = pa.array([*labels, *labels]).cast(pa.string())
    assert encoded(text).equals(text.dictionary_encode())
