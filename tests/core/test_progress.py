import time

from rrjax.core import progress


def test_only_a_long_job_writes_to_a_log(monkeypatch, capsys):
    with progress.progress_bar("fits") as report:
        report("Fitting", 1, 2)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    written = ""
    with progress.progress_bar("fits", poll=lambda: ("Fitting", 1200, 5000)):
        for _ in range(2000):
            time.sleep(0.01)
            if (written := written + capsys.readouterr().err).count("\n") > 1:
                break
    assert written.count("rrjax: Fitting, 1,200 of 5,000 fits, after") > 1
