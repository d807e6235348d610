"""Simulated sensors beyond RAPL and NVML, each built from its documentation."""

import base64
import contextlib
import hashlib
import json
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit
from urllib.request import parse_http_list, parse_keqv_list


def put(folder, **files):
    """Write a sysfs folder. Two underscores in a name stand for a slash."""
    for name, value in files.items():
        path = folder / name.replace("__", "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
    return folder


class AppleChip:
    """zeus-apple-silicon's monitor. The CPU and the memory move in steps; the GPU is at rest."""

    def __init__(self, now, step=0.001):
        self.now, self.step, self.frozen_at = now, step, None
        self.module = SimpleNamespace(AppleEnergyMonitor=lambda: self)

    def get_cumulative_energy(self):
        seconds = (self.frozen_at or self.now()) // self.step * self.step
        return SimpleNamespace(
            cpu_total_mj=round(8000 * seconds),
            performance_cluster_mj=[round(7000 * seconds)],
            dram_mj=round(2000 * seconds),
            gpu_mj=5,
            gpu_sram_mj=round(300 * seconds),
            ane_mj=None,
        )


class EnergyMeter:
    """One device of Windows' EMI, as in emi.h. Each channel is a name, its watts and its start."""

    def __init__(self, now, *channels, version=2):
        self.now, self.channels, self.version, self.closed = now, channels, version, False

    def _metadata(self):
        maker = "Microsoft".encode("utf-16-le").ljust(32, b"\0") + b"P\0P\0M\0".ljust(32, b"\0")
        names = [f"{name}\0".encode("utf-16-le") for name, _, _ in self.channels]
        if self.version == 1:
            return struct.pack("<I", 0) + maker + struct.pack("<HH", 1, len(names[0])) + names[0]
        channels = b"".join(struct.pack("<IH", 0, len(name)) + name for name in names)
        return maker + struct.pack("<HH", 1, len(names)) + channels

    def ask(self, code, size):
        seconds = self.now() // 0.001 * 0.001
        answer = {
            0x224000: struct.pack("<H", self.version),
            0x224004: struct.pack("<I", len(self._metadata())),
            0x224008: self._metadata(),
            0x22400C: b"".join(
                struct.pack("<QQ", round((start + watts * seconds) / 3.6e-9), round(seconds * 1e7))
                for _, watts, start in self.channels
            ),
        }[code]
        if size < len(answer):
            raise OSError("the buffer is too small")
        return answer

    def close(self):
        self.closed = True


# The layouts are those of real devices' replies.
_METER = {"is_valid": True, "timestamp": 1700000000, "counters": [1.0, 1.0, 1.0], "total": 7}
_FIRST_GENERATION = {
    "gen1": ("SHPLG-S", "meters", _METER),
    "gen1 em": ("SHEM", "emeters", {"is_valid": True, "total": 7.0, "total_returned": 0.0}),
    "shelly 1": ("SHSW-1", "meters", {"is_valid": True}),
    "shelly 1l": ("SHSW-L", "meters", _METER),
}
"""The model, its list of meters, and what each has beside `power`."""
_COMPONENTS = {
    "gen2": {"Switch": "apower"},
    "pm1": {"PM1": "apower"},
    "pro em": {"Switch": None, "EM1": "act_power"},
    "pro 3": {"Switch": None},
    "pro 3em": {},
}
"""Of the later generations, each with its field of watts. A relay without a meter has none."""


class PlugServer(ThreadingHTTPServer):
    """A smart plug on loopback: ``tasmota``, or a kind of Shelly in the tables above."""

    daemon_threads = True

    def __init__(self, kind, watts=(42.5,), password=None):
        super().__init__(("127.0.0.1", 0), _PlugHandler)
        self.kind, self.watts, self.password = kind, list(watts), password
        self.nonce, self.challenges, self.counts = "60dc59c6", 0, []
        self.tasmota_refusal = 401  # older versions answer 200
        self.trouble, self.released = None, threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.source = f"{'tasmota' if kind == 'tasmota' else 'shelly'}:http://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def unplug(self):
        self.released.set()
        self.shutdown()
        self.server_close()


class _PlugHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def _send(self, status, body, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        if self.server.kind == "tasmota":
            headers["Transfer_Encoding"] = "chunked"
            data = b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data)
        else:
            headers["Content_Length"] = len(data)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def _has_digest(self, given):
        def sha(text):
            return hashlib.sha256(text.encode()).hexdigest()

        fields = parse_keqv_list(parse_http_list(given.removeprefix("Digest ")))
        secret, count = sha(f"admin:shellyplug-1:{self.server.password}"), fields.get("nc")
        middle = f"{self.server.nonce}:{count}:{fields.get('cnonce')}:auth"
        self.server.counts.append(count)
        return fields.get("response") == sha(f"{secret}:{middle}:{sha(f'GET:{self.path}')}")

    def _refuses(self, query):
        plug, given = self.server, self.headers.get("Authorization", "")
        if plug.kind == "tasmota":
            if (query.get("user"), query.get("password")) == (["admin"], [plug.password]):
                return False
            self._send(
                plug.tasmota_refusal, {"WARNING": "Need user=<username>&password=<password>"}
            )
        elif plug.kind in _FIRST_GENERATION:
            if given == "Basic " + base64.b64encode(f"admin:{plug.password}".encode()).decode():
                return False
            self._send(401, {}, WWW_Authenticate='Basic realm="shelly"')
        else:
            if given and self._has_digest(given):
                return False
            plug.challenges += 1
            asked = f'qop="auth", realm="shellyplug-1", nonce="{plug.nonce}", algorithm=SHA-256'
            self._send(401, {}, WWW_Authenticate=f"Digest {asked}")
        return True

    def do_GET(self):
        plug, url = self.server, urlsplit(self.path)
        query, watts = parse_qs(url.query), plug.watts
        components = _COMPONENTS.get(plug.kind, {})
        component = url.path.removeprefix("/rpc/").removesuffix(".GetStatus")
        if plug.trouble == "drips":
            with contextlib.suppress(OSError):
                while not plug.released.wait(0.02):
                    self.wfile.write(b"H")
        elif plug.trouble == "redirects":
            self._send(302, {}, Location="/elsewhere")
        elif plug.password and self._refuses(query):
            pass
        elif plug.kind in _FIRST_GENERATION and url.path == "/shelly":
            self._send(200, {"type": _FIRST_GENERATION[plug.kind][0], "num_outputs": 1})
        elif plug.kind in _FIRST_GENERATION and url.path == "/status":
            _, key, rest = _FIRST_GENERATION[plug.kind]
            meters = [{"power": each, **rest} for each in watts]
            self._send(200, {"relays": [{"ison": True}], key: meters})
        elif component in components and (index := int(query["id"][0])) < len(watts):
            field = components[component]
            self._send(200, {"id": index, **({field: watts[index]} if field else {"output": True})})
        elif plug.kind == "pro 3em" and self.path == "/rpc/EM.GetStatus?id=0":
            phases = {f"{phase}_act_power": each for phase, each in zip("abc", watts, strict=True)}
            self._send(200, {"id": 0, **phases, "n_current": None, "total_act_power": sum(watts)})
        elif plug.kind == "tasmota" and query.get("cmnd") == ["Status 10"]:
            energy = {"Total": 0.1, "Power": watts if len(watts) > 1 else watts[0]}
            self._send(200, {"StatusSNS": {"Time": "2026-01-01T00:00:00", "ENERGY": energy}})
        else:
            self._send(404, f"not found: {self.path}")
