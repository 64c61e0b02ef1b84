"""Routines with the other features, in memory, with a store and on Temporal."""

import pytest

from plan_and_execute import Skip
from tests.routines.office import CALLS, CANCEL, WRITES, kept, write
from tests.support.builders import Spy, meeting


def test_a_function_that_worked_is_kept(place, office):
    result = place.run(office.builder(WRITES))
    assert (result.final_answer, result.routines, result.warnings) == ("Cancelled 11.", [], [])
    assert kept() == {"cancel_next_meeting": CANCEL}


def test_a_routine_is_shown_and_called(place, office):
    write(CANCEL)
    result = place.run(office.builder(CALLS))
    assert (result.final_answer, office.cancelled) == ("Cancelled 21.", [21])
    assert result.routines == result.to_dict()["routines"] == ["cancel_next_meeting"]
    assert CANCEL in office.model.calls[0].messages[-1].text
    assert CANCEL in result.plan.steps[0].code
    assert place.get_run().routines == result.routines


def test_an_edit_changes_no_run_under_way(place, office):
    path = write(CANCEL)
    assert place.run(office.builder(CALLS, confirm=True)).pause.args == {"id": 21}
    path.write_text(CANCEL.replace("[0]", "[1]"))
    assert (place.resume(True).routines, office.cancelled) == (["cancel_next_meeting"], [21])


@pytest.mark.parametrize(
    ("decision", "is_kept"), [({"id": 12}, False), (Skip(), False), (False, False), (True, True)]
)
def test_only_a_run_that_went_as_written_teaches(place, office, decision, is_kept):
    place.run(office.builder(WRITES, confirm=True))
    assert not kept()
    place.resume(decision)
    assert bool(kept()) == is_kept


def test_a_refusal_is_not_forgotten_in_a_retry(place, office):
    place.run(office.builder(WRITES, confirm=True))
    place.resume(False)
    place.retry()
    assert (place.resume(True).status, kept()) == ("completed", {})


def test_its_reads_overlap(place, office):
    write('def total(n):\n    """Add up."""\n    return sum(get(i) for i in range(n))\n')
    office.tools.append(Spy("get", meeting(3), read_only=True).tool)
    assert place.run(office.builder("answer(total(3))")).final_answer == "3"


def test_one_that_failed_in_its_own_code_is_not_offered_until_it_is_edited(place, office):
    path = write(CANCEL)
    build = office.builder(CALLS.replace("Nia", "Zed"), "answer('None.')")
    assert place.run(build).routines == ["cancel_next_meeting"]
    assert "cancel_next_meeting" not in office.shown()
    path.write_text(CANCEL + "    # checked\n")
    assert "cancel_next_meeting" in office.shown()


def test_a_tools_failure_is_not_the_routines_and_a_retry_goes_on(place, office):
    write(CANCEL)
    office.is_down = True
    assert place.run(office.builder(CALLS, replan="never")).error
    office.is_down = False
    result = place.retry()
    assert (result.final_answer, result.routines) == ("Cancelled 21.", ["cancel_next_meeting"])
    assert "cancel_next_meeting" in office.shown()


def test_a_broken_file_is_only_a_warning(place, office):
    write("def (", "broken.py")
    result = place.run(office.builder(WRITES))
    [warning] = result.warnings
    assert (result.status, "'broken.py'" in warning, len(kept())) == ("completed", True, 2)
