"""Looking in on the threads neither hangs the program nor changes its garbage collector."""

import gc
import sys
import threading
from unittest import mock

import pytest

from pytest_energy.instruments import frames


@pytest.mark.parametrize("option", ["--energy-save=base.json", "--energy-profile"])
def test_garbage_that_holds_a_thread_local_does_not_hang_a_run(project, option):
    project.tests("""
        import gc, threading, time

        def free_a_thread_local(phase, info):
            threading.local()

        def rest():
            time.sleep(0.001)

        def test_it(energy):
            gc.callbacks.append(free_a_thread_local)
            gc.set_threshold(1)
            energy.benchmark(lambda: [rest() for _ in range(20)])
            gc.set_threshold(700)
            assert gc.isenabled()
    """)
    project.run("--energy-source=estimate", option).assert_outcomes(passed=1)


@pytest.fixture(params=[True, False], ids=["collecting", "not collecting"])
def collecting(request):
    if not request.param:
        gc.disable()
    yield request.param
    gc.enable()


def test_the_collector_is_left_as_it_was(collecting):
    assert threading.get_ident() in frames.current_frames()
    assert threading.get_ident() in frames.frames_and_clocks()[0]
    assert gc.isenabled() == collecting


def test_so_it_is_when_the_listing_fails(collecting, monkeypatch):
    monkeypatch.setattr(sys, "_current_frames", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        frames.current_frames()
    assert gc.isenabled() == collecting


def test_a_mock_of_the_collector_is_not_called():
    with mock.patch("gc.disable") as disable:
        frames.current_frames()
    disable.assert_not_called()


def test_no_line_of_python_finds_the_collector_off():
    """So no other thread can, such as one in `timeit`, which puts back what it found."""
    seen = set()

    def note(frame, event, argument):
        frame.f_trace_opcodes = True
        seen.add(gc.isenabled())
        return note

    usual = sys.gettrace()
    sys.settrace(note)
    try:
        frames.current_frames()
        frames.frames_and_clocks()
    finally:
        sys.settrace(usual)
    assert seen == {True}
