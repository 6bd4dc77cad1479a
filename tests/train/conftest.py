import pytest

from warpenv.train.runs import run


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(run, "plot_curves", lambda *arguments: None)
