"""One known load, written as each tool and each kind of table would write it.

A load is a list of watts, one for each second. Its first and last values are equal, so samples,
means and held states all give the same energy: that of every value but the first.
"""

import json
import plistlib
from datetime import datetime, timedelta, timezone
from itertools import accumulate

START = datetime(2025, 3, 14, 9, 0, 0)
EPOCH = START.replace(tzinfo=timezone.utc).timestamp()


def lines(header, row, load, skip=0, footer=""):
    """`row` is formatted with the time t, the index i, the watts w and the joules so far j."""
    totals = list(accumulate([0, *load[1:]]))
    body = [
        row.format(
            t=START + timedelta(seconds=i), e=EPOCH + i, i=i, w=w, j=totals[i], mw=round(w * 1000),
            half=w / 2, big=5000 + totals[i], kwh=totals[i] / 3.6e6, ms=1000 * i,
            ems=round(1000 * (EPOCH + i)), mj=round(1000 * (5000 + totals[i])),
            comma=f"{w:.2f}".replace(".", ","), amps=w / 20, ac=w / 250 / 0.5,
            wrapping=(262_100 + totals[i]) % 262_144, rest=w - 0.5, mrest=round(w * 1000) - 500,
        )
        for i, w in enumerate(load)
    ]  # fmt: skip
    return "\n".join([*filter(None, [header]), *body[skip:], *filter(None, [footer])]) + "\n"


def plists(load):
    return "".join(
        plistlib.dumps({
            "is_delta": True, "elapsed_ns": 10**9, "timestamp": START + timedelta(seconds=i),
            "processor": {"cpu_energy": 1, "cpu_power": 1.0, "combined_power": 1000 * w},
        }, sort_keys=False).decode() + "\0"
        for i, w in enumerate(load) if i
    )  # fmt: skip


def shape(header, row, skip=0, footer=""):
    return lambda load: lines(header, row, load, skip, footer)


TURBOSTAT = "Time_Of_Day_Seconds\tCore\tCPU\tBusy%\tPkgWatt\tCorWatt\tRAMWatt"
TASMOTA = json.dumps({"Time": "@", "ENERGY": {"Total": 1.5, "Power": "#", "Factor": 1}})
TASMOTA = (
    TASMOTA.replace("{", "{{").replace("}", "}}").replace("@", "{t:%FT%T}").replace('"#"', "{w}")
)

TOOLS = {
    "perf": shape(
        "# started on Fri Mar 14 09:00:00 2025\n\n#           time             counts unit events",
        "     {i}.000000000  {rest:18,.2f} Joules power/energy-pkg/\n"
        "     {i}.000000000                0.25 Joules power/energy-cores/\n"
        "     {i}.000000000           1,234,567      cycles\n"
        "     {i}.000000000                0.50 Joules power/energy-ram/",
        skip=1,
    ),
    "perf by socket": shape(
        "",
        "{i}.000000000,S0,1,{rest:.2f},Joules,power/energy-pkg/,1000412345,100.00,,\n"
        "{i}.000000000,S1,1,0.50,Joules,power/energy-pkg/,1000412345,100.00,,",
        skip=1,
    ),
    "perf in German": shape("", "{i}.000000000,{comma},Joules,power/energy-pkg/,1000,100,00,,", 1),
    "perf as JSON": shape(
        "",
        '{{"interval" : {i}.000000000, "counter-value" : "{w:.6f}", "unit" : "Joules", '
        '"event" : "power/energy-pkg/"}}',
        skip=1,
    ),
    "turbostat": shape(
        "turbostat version 2024.05.10",
        f"{TURBOSTAT}\n"
        "{e:.6f}\t-\t-\t3.00\t{rest:.2f}\t0.25\t0.50\n{e:.6f}\t0\t0\t3.00\t{rest:.2f}\t0.25\t0.50\n"
        "{e:.6f}\t0\t1\t3.00",
    ),
    "turbostat in joules": shape("Time_Of_Day_Seconds\tPkg_J\tCor_J", "{e:.6f}\t{w:.2f}\t0.25"),
    "powerstat": shape(
        "  Time    User  Nice   Sys  Idle    IO  Run Ctxt/s  IRQ/s Fork Exec Exit  Watts   core",
        "{t:%T}   0.1   0.0   0.2  99.7   0.0    1    535    274    3    3    3 {w:6.2f}    0.25",
        footer="-------- -----\n Average   0.1  99.0\n\nSummary:\nCPU:  3.00 Watts on average",
    ),
    "power-gadget": shape(
        '"System Time","RDTSC","Elapsed Time (sec)","Processor Power_0(Watt)",'
        '"Cumulative Processor Energy_0(Joules)","Cumulative IA Energy_0(Joules)"',
        '"{t:%T}:000","6107521826354{i}","   {i}.000","  {w:.3f}","  {j:.3f}","   {i}.000"',
        skip=1,
        footer='\n"Total Elapsed Time (sec) = 10.029232"\n"Average Processor Power_0 (Watt) = 1.5"',
    ),
    "energibridge": shape(
        "Delta,Time,CPU_USAGE_0,PACKAGE_ENERGY (J),PP0_ENERGY (J),USED_MEMORY",
        "1000,{ems},12.5,{wrapping},{i}.5,8000000000",
    ),
    "codecarbon": shape(
        "timestamp,project_name,run_id,duration,emissions,cpu_power,cpu_energy,energy_consumed,pue",
        "{t:%FT%T},demo,aaaa,{i}.0,1e-06,42.5,1e-09,{kwh},1.0",
        skip=1,
    ),
    "nvidia-dmon": shape(
        "#Date        Time         gpu    pwr  gtemp  mtemp\n"
        "#YYYYMMDD    HH:MM:SS     Idx      W      C      C",
        " {t:%Y%m%d}    {t:%T}       0 {w:6g}     57      -",
    ),
    "dcgm": shape(
        "#Entity   POWER    TOTEC  \nID         W       mJ", "GPU 0     {w:.3f}   {mj}  "
    ),
    "dcgm through ts": shape(
        "1.5 #Entity   POWER  \n1.5 ID         W", "{e:.6f} GPU 0    {w:.3f}  "
    ),
    "dcgm-table": shape(
        "Timestamp,GPUId,Field,Value",
        "{t},0,DCGM_FI_DEV_POWER_USAGE,{rest:.3f}\n{t},0,DCGM_FI_DEV_CLOCK_THROTTLE_REASONS,4.000\n"
        "{t},1,DCGM_FI_DEV_POWER_USAGE,0.500\n{t},1,DCGM_FI_DEV_CLOCK_THROTTLE_REASONS,1.000",
    ),
    "tegrastats": shape(
        "",
        "{t:%m-%d-%Y %T} RAM 2000/7000MB (lfb 20x4MB) SWAP 0/3500MB (cached 0MB) CPU [50%@1200] "
        "VDD_GPU_SOC {mrest}mW/9mW VDD_CPU_CV 200mW/9mW VIN_SYS_5V0 300mW/9mW "
        "VDDQ_VDD2_1V8AO 100mW/9mW",
    ),
    "powermetrics": shape(
        "Machine model: Mac14,2",
        "*** Sampled system activity ({t:%a %b %d %T %Y} +0000) (1000.00ms elapsed) ***\n\n"
        "CPU Power: 1 mW\nCombined Power (CPU + GPU + ANE): {mw} mW\n\nGPU Power: 2 mW\n",
        skip=1,
        footer="*** Summary system activity (x) (9000.00ms elapsed) ***\nCPU Power: 5 mW",
    ),
    "powermetrics on Intel": shape(
        "",
        "*** Sampled system activity ({t:%a %b %d %T %Y} +0000) (1000.00ms elapsed) ***\n"
        "Intel energy model derived package power (CPUs+GT+SA): {w:.2f}W",
        skip=1,
    ),
    "powermetrics-plist": plists,
    "home-assistant": shape("entity_id,state,last_changed", "sensor.pc_power,{w},{t:%FT%T}.000Z"),
    "tasmota": shape("", f'tele/pc/STATE {{{{"Uptime": 3}}}}\ntele/pc/SENSOR {TASMOTA}'),
}

TABLES = {
    "commas": shape("time,power (W)", "{t},{w}"),
    "spaces": shape("timestamp power_w", "{t} {w}"),
    "spaces, date and time": shape("Date Time Power (mW) Volts", "{t} {mw} 5.0"),
    "spaces in names": shape("Local time  Active power  Room temperature", "{t}  {w} W  21.5"),
    "spaces, decimal commas": shape("# t(s) P(W)", "{i},0 {comma}"),
    "pipes": shape("time|watts", "{t}|{w}"),
    "markdown": shape("| time | power (W) |\n|---|---:|", "| {t} | {w} |"),
    "JSON lines": shape("", '{{"ts": {e}, "pc": {{"power": {{"watts": {w}}}, "temp": 31}}}}'),
    "volts and amps": shape("time,Voltage (V),Current (A)", "{t},20,{amps}"),
    "mains": shape("time,Volts,Amps,PF", "{t},250,{ac},0.5"),
    "milliseconds apart": shape("Date,Time,ms,W", "{t:%F},{t:%T},250,{w}"),
    "zone in the header": shape("Time (UTC+02:00);W", "{t};{comma}"),
    "unit in a column": shape("time,value,unit", "{t},{mw},mW"),
    "counter": shape("time,Total energy (J)", "{t},{big}"),
    "elapsed milliseconds": shape("time_ms,W", "{ms},{w}"),
}
