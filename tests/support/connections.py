"""Run inside a loopback-only network namespace: run a command, and list where its processes tried to send packets.

Every address is routed to the namespace's own loopback device, so an attempt becomes a packet that can be seen here,
and still reaches nothing.

Usage: connections.py REPORT COMMAND...
"""

import ipaddress
import json
import socket
import subprocess
import sys
from pathlib import Path

_EVERY_PROTOCOL, _ETHERNET_HEADER = 0x0003, 14
_DNS_PORT = 53


def destination(frame):
    """The address and port of a TCP or UDP packet, or None for any other."""
    packet = frame[_ETHERNET_HEADER:]
    if packet[0] >> 4 == 4:
        protocol, address, rest = packet[9], packet[16:20], packet[(packet[0] & 15) * 4 :]
    else:
        protocol, address, rest = packet[6], packet[24:40], packet[40:]
    if protocol not in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
        return None
    return ipaddress.ip_address(address), int.from_bytes(rest[2:4])


def main(report, *command):
    assert not subprocess.check_output(["ip", "route"]), "run this in a namespace that has only loopback"
    subprocess.run(["ip", "route", "add", "local", "default", "dev", "lo"], check=True)
    # The kernel may have no IPv6.
    subprocess.run(["ip", "-6", "route", "add", "local", "default", "dev", "lo"], stderr=subprocess.DEVNULL)
    seen = set()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_EVERY_PROTOCOL)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        tap.settimeout(0.1)
        with subprocess.Popen(command) as process:
            while True:
                try:
                    seen.add(destination(tap.recv(128)))
                except TimeoutError:
                    if process.poll() is not None:
                        break
    # A name that is looked up counts as outside, even if the resolver is on loopback.
    outside = {place for place in seen - {None} if not place[0].is_loopback or place[1] == _DNS_PORT}
    listed = sorted(f"{address}:{port}" for address, port in outside)
    Path(report).write_text(json.dumps({"outside": listed, "loopback_ports": len(seen - {None} - outside)}))
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
