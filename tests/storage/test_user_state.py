"""`current_run().state`, saved change by change."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from plan_and_execute._store.user_state import StateChanges, decoded, with_changes

keys = st.sampled_from("abc")
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner) | st.tuples(inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.dictionaries(keys | st.sampled_from([1, (1, 2)]), values), max_size=4))
def test_the_changes_add_up_to_the_state(states):
    state, saved = {}, {}
    changes = StateChanges(state)
    for new in states:
        state.clear()
        state.update(new)
        saved = with_changes(saved, json.loads(json.dumps(changes.since_last())))
        assert {name: repr(value) for name, value in decoded(saved).items()} == {
            name: repr(value) for name, value in state.items()
        }
