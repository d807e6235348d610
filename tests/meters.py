"""Watt meters on a pseudo-terminal, whose load is known."""

import contextlib
import os
import select
import struct
import threading
import time
import tty


class Simulated:
    """The port is a link, as in /dev/serial/by-id, so that it can go and come back."""

    period = 0.04

    def __init__(self, folder, watts=100.0):
        self.port = folder / "tty"
        self.received = b""
        self.muted = False
        self._changes = [(time.time(), watts)]
        self.plug()

    @property
    def watts(self):
        return self._changes[-1][1]

    def draw(self, watts):
        self._changes.append((time.time(), watts))

    def joules(self, start, end):
        edges = [moment for moment, _ in self._changes[1:]] + [end]
        spans = zip(self._changes, edges, strict=True)
        return sum(w * max(0, min(until, end) - max(since, start)) for (since, w), until in spans)

    def plug(self):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.port.symlink_to(os.ttyname(self._slave))
        self._plugged = True
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def unplug(self):
        if self._plugged:
            self._plugged = False
            self._thread.join()
            self.port.unlink()
            os.close(self._master)
            os.close(self._slave)

    def send(self, data):
        with contextlib.suppress(BlockingIOError):
            os.write(self._master, data)

    def _run(self):
        due = time.monotonic()
        while self._plugged:
            if select.select([self._master], [], [], max(0, due - time.monotonic()))[0]:
                self.received += (data := os.read(self._master, 4096))
                if not self.muted:
                    self.answer(data)
            if time.monotonic() >= due:
                due = time.monotonic() + self.period
                if not self.muted:
                    self.tick()

    def answer(self, data):
        pass

    def tick(self):
        pass


class WattsUp(Simulated):
    scheme, options = "wattsup", ""
    streaming = False

    def answer(self, data):
        self.streaming = b"#L,W,3,E," in data

    def tick(self):
        if self.streaming:
            self.send(b"#d,-,18,%d,1191,97,0%s;\0\n" % (round(self.watts * 10), b",_" * 14))


class Scpi(Simulated):
    scheme, options = "scpi", "?interval=40ms"
    items, reply, _pending = 3, None, b""

    def answer(self, data):
        *commands, self._pending = (self._pending + data).split(b"\r\n")
        for command in commands:
            if command == b"*IDN?":
                self.send(b"GWInstek,GPM-8213,GEX123,V1.05\r\n")
            elif command.startswith(b":NUMERIC:NORMAL:NUMBER"):
                self.items = int(command.split()[1])
            elif command == b":NUM:NORM:VAL?":
                value = self.reply or b"%.4E" % self.watts
                self.send(b"230.1,0.43," * (self.items > 1) + value + b"\r\n")


def crc(data):
    value = 0xFFFF
    for byte in data:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ (0xA001 if value & 1 else 0)
    return struct.pack("<H", value)


class Pzem(Simulated):
    scheme, options = "pzem", "?interval=40ms"

    def answer(self, data):
        if data == bytes.fromhex("01040000000A700D"):
            high, low = divmod(round(self.watts * 10), 2**16)
            reply = struct.pack(">3B10H", 1, 4, 20, 2257, 108, 0, low, high, 38, 0, 500, 100, 0)
            self.send(reply + crc(reply))


class SmartPower(Simulated):
    scheme, options = "serial", "?field=7&unit=mW"
    short = False

    def tick(self):
        channel = b"" if self.short else b"05014,0015,%05d,1,00," % round(self.watts * 1000)
        self.send(b"0094020084,19143,0056,01072,0,%s00006,0000,00000,0,00,f7,17\r\n" % channel)


class Arduino(Simulated):
    scheme, options = "serial", ""

    def tick(self):
        self.send(b"Bus Voltage:   5.02 V\r\nPower:         %.2f mW\r\n\r\n" % (self.watts * 1000))
