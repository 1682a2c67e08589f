import time

import pytest

from infosys.server.reactor import Reactor


@pytest.mark.parametrize("step_seconds", [-3600, 3600])
def test_clock_step_does_not_change_remaining_time_of_timers(monkeypatch, step_seconds):
    reactor = Reactor()
    fired_timers = []
    get_real_time = time.time
    reactor.callLater(0, fired_timers.append, "soon")
    reactor.callLater(600, fired_timers.append, "later")
    monkeypatch.setattr(time, "time", lambda: get_real_time() + step_seconds)
    reactor.runUntilCurrent()
    assert fired_timers == ["soon"]
    assert reactor.timeout() == pytest.approx(600, abs=30)
