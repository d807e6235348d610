"""Shelly and Tasmota, against a server on loopback."""

import socket
import sys
from urllib.parse import quote

import pytest
from devices import PlugServer
from simulators import eventually

from pytest_energy import SourceError, measure
from pytest_energy.cli import main
from pytest_energy.sources import plug as plugs
from pytest_energy.sources.pool import SourcePool

KINDS = ["gen1", "gen2", "pm1", "tasmota"]
PASSWORD = "s3cr@t/&?#: é"


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setattr(plugs, "_TIMEOUT_SECONDS", 60)
    servers = []
    yield lambda *args, **kwargs: servers.append(PlugServer(*args, **kwargs)) or servers[-1]
    for server in servers:
        server.unplug()


def ten_seconds(clock, source, during=lambda: None):
    with measure(sources=SourcePool(clock).sensors(source), memory=False) as result:
        clock.sleep(5)
        during()
        clock.sleep(5)
    return result


def with_login(plug, password):
    return plug.source.replace("://", f"://admin:{password}@")


@pytest.mark.parametrize("kind", [*KINDS, "gen1 em", "pro em"])
def test_the_plug_is_the_whole_total(serve, clock, kind):
    result = ten_seconds(clock, [serve(kind).source, "estimate"])
    assert (result.joules, result.provenance) == (pytest.approx(425), "measured")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["login", "quoted", "option", "variable"])
def test_ways_to_give_the_password(serve, clock, monkeypatch, kind, way):
    plug = serve(kind, password=PASSWORD)
    monkeypatch.setenv(plugs.PASSWORD_VARIABLE, PASSWORD if way == "variable" else "")
    source = {
        "login": with_login(plug, PASSWORD),
        "quoted": with_login(plug, quote(PASSWORD, safe="")),
        "option": f"{plug.source}?password={quote(PASSWORD)}&interval=1s",
        "variable": plug.source,
    }[way]
    assert ten_seconds(clock, source).joules == pytest.approx(425)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("shelly 1", "a setting"), ("shelly 1l", "a setting"), ("pro 3", "no Shelly with a power")],
)
def test_a_relay_without_a_meter_is_refused(serve, clock, kind, cause):
    with pytest.raises(SourceError, match=cause):
        ten_seconds(clock, serve(kind, watts=[36]).source)


def test_a_meter_of_three_phases(serve, clock):
    source = serve("pro 3em", watts=(20_000, 30, 5)).source
    assert ten_seconds(clock, source).joules == pytest.approx(200_350)
    assert ten_seconds(clock, f"{source}?channel=1").joules == pytest.approx(300)
    with pytest.raises(SourceError, match="no channel 3"):
        ten_seconds(clock, f"{source}?channel=3")


def test_a_clamp_the_wrong_way_round(serve, clock):
    with pytest.raises(SourceError, match="reads -40 W: its clamp"):
        ten_seconds(clock, serve("pro em", watts=[-40]).source)


def test_an_old_tasmota_refuses_with_status_200(serve, clock):
    plug = serve("tasmota", password="right")
    plug.tasmota_refusal = 200
    with pytest.raises(SourceError, match="refused the password"):
        ten_seconds(clock, with_login(plug, "wrong"))


def test_a_nonce_is_used_until_it_is_stale(serve, clock):
    plug = serve("gen2", password="x")
    result = ten_seconds(clock, with_login(plug, "x"), lambda: setattr(plug, "nonce", "new"))
    assert (result.joules, plug.challenges) == (pytest.approx(425), 2)
    assert plug.counts[:3] == ["00000001", "00000002", "00000003"]


@pytest.mark.parametrize("kind", KINDS)
def test_several_channels_are_never_mixed(serve, clock, kind):
    plug = serve(kind, watts=(10, 30))
    with pytest.raises(SourceError, match=r"\?channel=0"):
        ten_seconds(clock, plug.source)
    assert ten_seconds(clock, f"{plug.source}?channel=1").joules == pytest.approx(300)
    with pytest.raises(SourceError, match="channel 2"):
        ten_seconds(clock, f"{plug.source}?channel=2")


@pytest.mark.parametrize("trouble", ["gone", "drips", "redirects", "zero"])
def test_a_plug_in_trouble_gives_unknown(serve, clock, monkeypatch, trouble):
    plug = serve("tasmota", watts=[0 if trouble == "zero" else 40], password="hunter2")

    def begin():
        monkeypatch.setattr(plugs, "_TIMEOUT_SECONDS", 0.05 if trouble == "drips" else 60)
        plug.trouble = trouble
        if trouble == "gone":
            plug.unplug()
            # Windows takes seconds to give up on a closed port.
            monkeypatch.setattr(plugs, "_TIMEOUT_SECONDS", 0.05)

    result = ten_seconds(clock, with_login(plug, "hunter2"), begin)
    assert result.joules is None
    assert "wall is unknown" in str(result)
    assert "hunter2" not in str(result.to_dict())


def test_a_window_does_not_wait_for_a_plug_that_hangs(serve):
    plug = serve("gen2")
    source = f"{plug.source}?interval=10ms"
    with measure(sources=source):
        plug.trouble = "drips"

    def window():  # the request stays open for a minute, or until the end of this test
        with measure(sources=source) as result:
            pass
        return result

    assert eventually(window, lambda result: result.joules is None).joules is None
    assert not plug.released.is_set()
    plug.released.set()


def test_mocks_and_proxies_do_not_reach_it(serve, clock, monkeypatch):
    plug = serve("gen2")
    monkeypatch.setenv("http_proxy", f"http://{serve('gen2', watts=[1]).address}")
    for name in ("create_connection", "getaddrinfo"):
        monkeypatch.setattr(socket, name, None)
    assert ten_seconds(clock, plug.source).joules == pytest.approx(425)


@pytest.mark.parametrize("kind", KINDS)
def test_the_password_is_in_no_message(serve, capsys, kind):
    plug = serve(kind, password="right")
    login = with_login(plug, "hunter2")
    sources = {
        plug.source: "wants a password",
        login: "refused the password",
        f"{plug.source}?password=hunter2": "refused the password",
        f"{login}?chanel=1": "no option 'chanel'",
        f"{login}x": "plain HTTP address",
        login.replace("http:", "https:"): "plain HTTP address",
        f"x{login}": "no source named",
        f"shely:admin:hunter2@{plug.address}": "no source named",
        f"{login}?password=wrong": "refused the password",
        f"{plug.source}?channel=0;password=hunter2": "refused the password",
        f"{plug.source}?Password=hunter2": "no option 'Password'",
        f"{plug.source}?pass=hunter2": "no option 'pass'",
    }
    for source, message in sources.items():
        assert main(["doctor", "--source", source]) == 1
        output = "".join(capsys.readouterr())
        assert message in output
        assert "hunter2" not in output


def test_the_password_is_in_no_result(serve, project, tmp_path):
    source = with_login(serve("gen2", password="hunter2"), "hunter2")
    project.write("test_it.py", "def test_it(energy): energy(sum, range(99))")
    reports = [f"--energy-report=out.{kind}" for kind in ("json", "html", "md")]
    run = project.run(f"--energy-source={source}?interval=10ms", *reports)
    run.assert_outcomes(passed=1)
    main(["run", "-o", str(project.path / "out.csv"), "--", sys.executable, "-V", source])
    texts = [path.read_text("utf-8") for path in project.path.glob("out.*")]
    assert len(texts) == 4
    assert "hunter2" not in "".join([*texts, *run.outlines, *run.errlines])


def test_a_traceback_does_not_show_it(serve, project, monkeypatch):
    monkeypatch.setenv("PLUG", with_login(serve("gen2", password="right"), "hunter2"))
    project.write(
        "test_it.py",
        """
        import os
        from pytest_energy import measure
        def test_it():
            with measure(sources=os.environ["PLUG"]):
                pass
        """,
    )
    output = project.run("--tb=long", "--showlocals").stdout.str()
    assert "refused the password" in output
    assert "hunter2" not in output
