"""A small plant in network namespaces: two PLCs, an HMI, an attacker and a mirror port."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

import netlab_hosts
from netlab_hosts import ATTACKER, HMI, INTERFACE, PLCS
from rig import Running, alerts_in, cable, ip, namespace

# Each attack, and the signature that it should raise.
ATTACKS = {
    "scan": "Scan",
    "write": "Write from a host that never wrote",
    "flood": "Flood",
    "poison": "Address used by another MAC",
}


class Lab(ExitStack):
    """A bridge that remembers no address sends every frame to every port, the sensor's too."""

    def __enter__(self):
        switch, self.hosts = self.enter_context(namespace()), {}
        ip(switch, "link add hub up type bridge ageing_time 0 mcast_snooping 0")
        for number, address in enumerate((HMI, *PLCS, ATTACKER, "sensor")):
            self.hosts[address] = host = self.enter_context(namespace())
            cable(switch, f"port{number}", host, INTERFACE)
            ip(switch, f"link set port{number} master hub")
            if address != "sensor":
                ip(host, f"address add {address}/24 dev {INTERFACE}")
        for address in PLCS:
            self.enter_context(self._play("plc", address))
        self.enter_context(self._play("hmi", HMI)).until("polling")
        return self

    def watch(self, folder, *options):
        files = ("-m", Path(folder, "model"), "-o", Path(folder, "eve"))
        return Running.stillwell(
            "watch", "-i", INTERFACE, *files, *options, inside=self.hosts["sensor"]
        )

    def attack(self, name, watch, folder):
        """Returns how many seconds passed before its alert was in the file."""
        began, scan = time.time(), ("nmap", "-n", "-sS", "-p1-300", PLCS[0])
        is_scan = name == "scan"
        with (
            Running(*scan, inside=self.hosts[ATTACKER])
            if is_scan
            else self._play(name, ATTACKER) as attack
        ):
            eve = Path(folder, "eve")
            watch.until(lambda: ATTACKS[name] in [r["alert"]["signature"] for r in alerts_in(eve)])
            seen = time.time()
            attack.wait()
            return seen - (began if is_scan else float(attack.said.split("began ")[1].split()[0]))

    def _play(self, program, address):
        return Running(sys.executable, netlab_hosts.__file__, program, inside=self.hosts[address])
