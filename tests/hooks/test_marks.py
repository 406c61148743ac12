from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from inspan.dispatcher.marks import RunMark


def test_two_entries_that_start_together_agree_on_who_was_first(tmp_path):
    together = Barrier(2)

    def winners(runner):
        found = []
        for occasion in range(300):
            together.wait()
            found.append(RunMark(str(tmp_path), occasion).race(runner))
        return found

    with ThreadPoolExecutor(2) as pool:
        users, projects = pool.map(winners, ("user", "project"))
    assert users == projects


def test_a_mark_that_a_killed_run_left_empty_stops_nobody(tmp_path):
    mark = RunMark(str(tmp_path), "occasion")
    mark.make()
    assert mark.race("project") == "project"
    assert not mark.exists()
