import pytest
from devices import put
from simulators import Card, codes, nvml_driver

from pytest_energy import Domain, Sample, SourceError, measure
from pytest_energy.reports.domains import parts_of_total
from pytest_energy.runtime import system
from pytest_energy.sources import hwmon, rapl
from pytest_energy.sources.pool import SourcePool

linux_only = pytest.mark.skipif("sys.platform != 'linux'", reason="auto looks only there")
DISCRETE, APU = (bytes([120, 0, revision, 3]) for revision in (1, 2))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(hwmon, "HWMON", str(tmp_path / "hwmon"))
    monkeypatch.setattr(rapl, "POWERCAP", str(tmp_path / "powercap"))
    return put(tmp_path / "hwmon", hwmon0__name="nvme", hwmon0__temp1_input=40000)


def ten_seconds(clock, sources, half_way=lambda: None):
    with measure(sources=SourcePool(clock).sensors(sources), memory=False) as result:
        clock.sleep(5)
        half_way()
        clock.sleep(5)
    return result


def amd(folder, metrics=DISCRETE, **files):
    return put(folder, name="amdgpu", device__gpu_metrics=metrics, device__device="0x744c", **files)


def acpi(folder, label, watts):
    files = {"power1_oem_info": label, "power1_average": watts * 10**6}
    put(folder / "device", name="power_meter", power1_average_interval=50, **files)


def test_amd_cards(root, clock):
    amd(root / "hwmon1", power1_average=200_000_000)
    amd(root / "hwmon2", power1_input=50_000_000, power1_average="")
    amd(root / "hwmon3")
    amd(root / "hwmon5", power1_average=0, power1_input=7_000_000)
    amd(root / "hwmon4", power1_average="", device__power__runtime_status="suspended")
    result = ten_seconds(clock, "hwmon")
    assert [r.joules for r in result.domains.values()] == pytest.approx([2000, 500, 0, 70])
    assert (result.joules, result.warnings) == (pytest.approx(2570), [])


def test_a_card_that_cannot_be_read_is_named(root, clock):
    amd(root / "hwmon1", power1_average=200_000_000)
    amd(root / "hwmon2", power1_average="")
    result = ten_seconds(clock, "hwmon")
    assert (result.joules, codes(result)) == (pytest.approx(2000), ["source-unusable"])


@linux_only
def test_an_apu_stands_for_the_processor_unless_rapl_does(root, clock, powercap):
    amd(root / "hwmon1", APU, power1_input=15_000_000)
    result = ten_seconds(clock, "auto")
    assert (result.joules, result.provenance) == (pytest.approx(150), "measured")
    powercap.zone("intel-rapl:0", "package-0")
    clock.spawn(lambda: powercap.add(0.14) or 0.01)
    for sources in ("auto", ["rapl", "hwmon"]):
        assert ten_seconds(clock, sources).joules == pytest.approx(140, abs=0.2)
    assert not SourcePool(clock).sensors("auto").coarse


@pytest.mark.parametrize("driver", ["i915", "xe"])
def test_intel_cards(root, clock, monkeypatch, driver):
    monkeypatch.setattr(system.time, "sleep", clock.sleep)
    card = put(root / "hwmon1", name=driver)
    tile = put(root / "hwmon2", name="i915_gt0")
    extra = [0]

    def tick():
        microjoules = round(clock.now() * 1e6)
        put(card, energy1_input=40 * microjoules + extra[0], energy2_input=30 * microjoules)
        put(tile, energy1_input=20 * microjoules)
        return 0.1

    clock.spawn(tick, tick())
    assert ten_seconds(clock, "hwmon").joules == pytest.approx(400, rel=0.02)
    terawatts = ten_seconds(clock, "hwmon", lambda: extra.insert(0, 10**17))
    assert terawatts.joules is None


@pytest.mark.parametrize("stuck_at", [0, 123_456, ""])
def test_an_arc_whose_card_counter_stands_still(root, clock, monkeypatch, stuck_at):
    monkeypatch.setattr(system.time, "sleep", clock.sleep)
    labels = {"energy1_label": "card", "energy2_label": "pkg"}
    card = put(root / "hwmon1", name="xe", energy1_input=stuck_at, **labels)

    def tick():
        put(card, energy2_input=round(30e6 * clock.now()))
        return 0.1

    clock.spawn(tick, tick())
    result = ten_seconds(clock, "hwmon")
    assert (result.joules, result.warnings) == (pytest.approx(300, rel=0.02), [])
    assert hwmon.devices()[0].domain.device == "xe, chip alone"


def test_an_intel_card_that_counts_nothing_leaves_the_others(root, clock):
    amd(root / "hwmon1", power1_average=200_000_000)
    put(root / "hwmon2", name="xe", energy1_input=0, energy2_input=0)
    result = ten_seconds(clock, "hwmon")
    assert (result.joules, codes(result)) == (pytest.approx(2000), ["source-unusable"])
    assert "energy1_input has counted nothing" in str(result)


@linux_only
def test_a_jetsons_gpu_is_in_the_figure_though_nvml_tells_no_power(root, clock):
    put(root / "hwmon1", name="ina3221", in1_label="VDD_IN", in1_input=5000, curr1_input=1200)
    card = Card(clock)
    card.lost = True
    with nvml_driver([card]):
        result = ten_seconds(clock, "auto")
    assert (result.joules, result.warnings) == (pytest.approx(60), [])


@pytest.mark.parametrize(
    ("chips", "watts"),
    [
        ([{"VDD_IN": 6, "VDD_CPU_GPU_CV": 2, "VDD_SOC": 1}], 6),
        ([{"POM_5V_IN": 4, "POM_5V_GPU": 1, "POM_5V_CPU": 1}], 4),
        ([{"VDD_GPU_SOC": 9, "VDD_CPU_CV": 3, "VIN_SYS_5V0": 5}, {"VDDQ_VDD2_1V8AO": 1}], 17),
        ([{"GPU": 1, "CPU": 2, "SOC": 3}, {"CV": 1, "VDDRQ": 1, "SYS5V": 2}], 10),
    ],
)  # fmt: skip
def test_a_jetson_beside_auto(root, clock, chips, watts):
    for number, rails in enumerate(chips, 1):
        folder = put(root / f"hwmon{number}", name="ina3221", in7_label="sum of shunt voltages")
        for n, (label, each) in enumerate(rails.items(), 1):
            files = {f"in{n}_label": label, f"in{n}_input": 5000, f"curr{n}_input": 200 * each}
            put(folder, **files)
    result = ten_seconds(clock, ["auto", f"hwmon:{root}"])
    assert (result.joules, result.provenance) == (pytest.approx(10 * watts), "measured")


@pytest.mark.parametrize(("has_module", "watts"), [(True, 400), (False, 90 + 100)])
def test_grace_beside_its_gpu(root, clock, has_module, watts):
    meters = {"Grace": 90, "CPU": 60, "SysIO": 5} | ({"Module": 400} if has_module else {})
    for number, (label, each) in enumerate(meters.items(), 1):
        acpi(root / f"hwmon{number}", f"{label} Power Socket 0", each)
    with nvml_driver([Card(clock)]):
        result = ten_seconds(clock, ["hwmon", "auto"])
    assert (result.joules, result.provenance) == (pytest.approx(10 * watts, rel=0.01), "measured")
    assert sum(parts_of_total(result).values()) == pytest.approx(result.joules)


def test_a_server_meter_is_taken_only_by_name(root, clock):
    acpi(root / "hwmon1", "", 300)
    assert "system:0" not in ten_seconds(clock, "auto").domains
    assert ten_seconds(clock, ["hwmon", "estimate"]).joules == pytest.approx(3000)
    bad = ten_seconds(clock, "hwmon", lambda: acpi(root / "hwmon1", "", 4_294_967))
    assert bad.joules is None
    acpi(root / "hwmon2", "", 150)
    with pytest.raises(SourceError, match="may overlap"):
        ten_seconds(clock, "hwmon")


def test_a_folder_without_sensors(root, clock):
    with pytest.raises(SourceError, match="no AMD or Intel GPU"):
        ten_seconds(clock, f"hwmon:{root}")


@pytest.mark.parametrize(("name", "contains"), [("module", ()), ("board", ("cpu", "gpu"))])
def test_a_module_of_ones_own_beside_auto(clock, name, contains):
    class Board:
        def open(self):
            return [Domain(name, "watts", 0.1, contains=contains)]

        def read(self):
            return [Sample(name, 7.0)]

        def close(self):
            pass

    Board.name = "board"
    with nvml_driver([Card(clock)]):
        result = ten_seconds(clock, [Board(), "nvml", "auto", "estimate"])
    assert (result.joules, result.provenance) == (pytest.approx(70), "measured")


@linux_only
@pytest.mark.parametrize("microwatts", [0, 12_000])
def test_an_apu_that_reads_milliwatts_is_not_believed(root, clock, microwatts):
    amd(root / "hwmon1", APU, power1_input=microwatts)
    result = ten_seconds(clock, "auto")
    assert (result.provenance, codes(result)) == ("estimated", ["source-unusable"])
    with pytest.raises(SourceError, match="too little for a processor"):
        ten_seconds(clock, "hwmon")


@linux_only
def test_an_apu_is_not_called_an_estimate(root, clock, powercap):
    amd(root / "hwmon1", APU, power1_input=15_000_000)
    powercap.zone("intel-rapl:0", "package-0")  # it never moves
    result = ten_seconds(clock, "auto")
    assert (result.provenance, result.warnings) == ("measured", [])


@linux_only
def test_auto_takes_an_amd_card_beside_an_nvidia_one(root, clock):
    amd(root / "hwmon1", power1_average=200_000_000)
    with nvml_driver([Card(clock)]):
        assert SourcePool(clock).sensors("auto").counted == ["gpu:0", "gpu:hwmon0", "cpu"]


def test_a_meter_that_averages_over_minutes_is_that_slow(root, clock):
    acpi(root / "hwmon1", "", 300)
    put(root / "hwmon1" / "device", power1_average_interval=300_000)
    with measure(sources=SourcePool(clock).sensors("hwmon"), memory=False) as result:
        clock.sleep(20)
    assert codes(result) == ["too-short"]
    assert result.uncertainty > result.joules / 2
