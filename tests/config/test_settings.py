from pathlib import Path

import pytest

from scheduler.config import InputError
from scheduler.config.settings import load_settings


def test_flags_win_over_variables_and_service_links_are_ignored(monkeypatch):
    variables = {"CONFIG": "a.yaml", "LOG_LEVEL": "DEBUG", "PLUGIN": "a.py, b", "KUBECONFIG": "", "PORT": "tcp://x:1"}
    for name, value in variables.items():
        monkeypatch.setenv(f"BERTH_{name}", value)
    settings = load_settings(config=Path("b.yaml"), log_level=None)
    assert (settings.config, settings.kubeconfig) == (Path("b.yaml"), None)
    assert (settings.log_level, settings.plugin) == ("debug", ("a.py", "b"))
    assert settings.listen == ("127.0.0.1", 10251)


@pytest.mark.parametrize(
    ("given", "address"), [("localhost:0", ("localhost", 0)), ("[::1]:80", ("::1", 80)), (":80", ("0.0.0.0", 80))]
)
def test_listen_addresses(monkeypatch, given, address):
    monkeypatch.setenv("BERTH_LISTEN", given)
    assert load_settings().listen == address


def test_errors_name_the_flag_or_the_variable(monkeypatch):
    monkeypatch.setenv("BERTH_LOG_FORMAT", "jsn")
    with pytest.raises(InputError) as raised:
        load_settings(listen="localhost:99999")
    listen, log_format = raised.value.lines()
    assert listen.startswith('--listen: "localhost:99999" is not HOST:PORT')
    assert log_format == 'BERTH_LOG_FORMAT: "jsn" is not allowed; did you mean "json"?'
