"""The PZEM-004T v3, over Modbus RTU."""

import minimalmodbus
import serial

from ..runtime.system import epoch
from .port import SerialMeter
from .protocol import Sample
from .settings import whole_number

_READ_INPUT_REGISTERS = 4


class Pzem(SerialMeter):
    """A PZEM-004T meter, asked for its watts over Modbus."""

    name = "pzem"
    device = "PZEM-004T"
    options = ("address",)
    baud = 9600
    interval = 0.5
    timeout = 0.5
    silence = "address=. The meter does not answer without mains on its measuring side"

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self._address = self.settings.get("address", whole_number(1, 0xF8), 1)

    def greet(self, port: serial.Serial) -> None:
        self._instrument = minimalmodbus.Instrument(port, self._address)

    def take(self, port: serial.Serial) -> list[Sample]:
        try:
            registers = self._instrument.read_registers(0, 10, _READ_INPUT_REGISTERS)
        except minimalmodbus.ModbusException as error:
            if not isinstance(error, minimalmodbus.NoResponseError):
                self.last_heard = str(error)
            return [Sample("wall", None)]
        low, high = registers[3:5]
        return [Sample("wall", (high << 16 | low) / 10, epoch())]
