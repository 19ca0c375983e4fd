"""A model of PX4's and of ArduPilot's side of a MAVLink link, on real pymavlink.

It follows their sources in what they stream, how they encode parameters, and which ranges they
read. It flies a given path, and avoids nothing.
"""

import math
import os
import select
import socket
import struct
import threading
import time
import tty
from collections import defaultdict
from contextlib import contextmanager

from pymavlink.dialects.v20 import common as mavlink

PX4, ARDUPILOT = 12, 3
SYSTEM = 7
UNKNOWN = 65535
RIGHT = {
    PX4: {"CP_DIST": 1.5, "CP_GO_NO_DATA": 0, "CP_DELAY": 0.5, "MPC_POS_MODE": 3},
    ARDUPILOT: {
        "PRX1_TYPE": 2,
        "PRX1_ORIENT": 0,
        "PRX1_YAW_CORR": 0,
        "PRX1_MIN": 0.0,
        "AVOID_ENABLE": 7,
        "AVOID_BEHAVE": 1,
        "PRX_FILT": 0.0,
        "AVOID_MARGIN": 2.0,
    },
}


def hover(time_s):
    """North, east, down, and the heading clockwise from north."""
    return 1.0, 2.0, -3.0, 0.0


def quaternion(yaw):
    return math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)


class Outbox(list):
    write = list.append


class Autopilot:
    """Times are on the companion's clock, and a path counts seconds from `start_ns`."""

    def __init__(self, kind, start_ns, path=hover, version=(1, 15), **parameters):
        self.kind, self.start_ns, self.path, self.version = kind, start_ns, path, version
        self.parameters = RIGHT[kind] | parameters
        self.outbox, self.heard = Outbox(), defaultdict(list)
        self.mav = mavlink.MAVLink(self.outbox, SYSTEM, 1)
        self.armed, self.reset_counter = False, 255
        self.reboot(start_ns - 60 * 10**9)

    def reboot(self, now_ns):
        self.booted_ns, self.periods_ns, self.due_ns = now_ns, {0: 10**9}, defaultdict(int)

    def receive(self, data, now_ns):
        for message in self.mav.parse_buffer(data) or ():
            kind, message.at_ns = message.get_type(), now_ns
            self.heard[kind].append(message)
            if getattr(message, "target_system", 0) not in (0, SYSTEM):
                continue
            if kind == "TIMESYNC" and message.tc1 == 0:
                self.mav.timesync_send(now_ns - self.booted_ns, message.ts1)
            elif kind == "PARAM_REQUEST_READ" and message.param_id in self.parameters:
                self.send_parameter(message.param_id)
            elif kind == "COMMAND_LONG" and message.command == 511:
                self.periods_ns[message.param1] = 1000 * int(message.param2)
            elif kind == "COMMAND_LONG" and (message.command, message.param1) == (512, 148):
                version, none = self.version[0] << 24 | self.version[1] << 16 | 255, [0] * 8
                self.mav.autopilot_version_send(0, version, 0, 0, 0, none, none, none, 0, 0, 0)

    def send_parameter(self, name):
        value = self.parameters[name]
        kind = 6 if isinstance(value, int) else 9
        if kind == 6 and self.kind == PX4:
            (value,) = struct.unpack("<f", struct.pack("<i", value))
        self.mav.param_value_send(name.encode(), value, kind, 900, 1)

    def send(self, now_ns):
        boot_ns, (*position, yaw) = (
            now_ns - self.booted_ns,
            self.path((now_ns - self.start_ns) / 1e9),
        )
        for stream, period_ns in list(self.periods_ns.items()):
            if now_ns < self.due_ns[stream]:
                continue
            self.due_ns[stream] = now_ns + period_ns
            if stream == 0:
                self.mav.heartbeat_send(2, self.kind, 128 * self.armed, 0, 4)
            elif stream == 31:
                self.mav.attitude_quaternion_send(boot_ns // 10**6, *quaternion(yaw), 0, 0, 0)
            elif stream == 32:
                self.mav.local_position_ned_send(boot_ns // 10**6, *position, 0, 0, 0)
            elif stream == 331 and self.kind == PX4:
                rest = *[0] * 6, [0] * 21, [0] * 21, self.reset_counter
                self.mav.odometry_send(boot_ns // 1000, 1, 1, *position, quaternion(yaw), *rest)
        data = b"".join(self.outbox)
        self.outbox.clear()
        return data

    @property
    def scans(self):
        return self.heard["OBSTACLE_DISTANCE"]

    @property
    def texts(self):
        return [message.text for message in self.heard["STATUSTEXT"]]

    def obstacles(self):
        """Metres by degrees clockwise from ahead, of what passes the filters in the last scan."""
        if not self.scans:
            return {}
        scan, px4 = self.scans[-1], self.kind == PX4
        assert (scan.frame, scan.increment_f, scan.angle_offset) == (12, 5, 0)
        return {
            5 * index: cm / 100
            for index, cm in enumerate(scan.distances)
            if scan.min_distance + px4 <= cm <= scan.max_distance
            and not (px4 and self.version < (1, 16) and index % 2)
        }


@contextmanager
def _running(autopilot, port, read, write):
    done = threading.Event()

    def run():
        while not done.is_set():
            if select.select([port], [], [], 0.005)[0]:
                autopilot.receive(read(), time.time_ns())
            if data := autopilot.send(time.time_ns()):
                write(data)

    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextmanager
def on_udp(autopilot):
    """Serves on a loopback port of its own, and gives the address to connect to."""
    peers = set()

    def read():
        data, peer = port.recvfrom(4096)
        peers.add(peer)
        return data

    with socket.socket(type=socket.SOCK_DGRAM) as port:
        port.bind(("127.0.0.1", 0))
        with _running(autopilot, port, read, lambda data: [port.sendto(data, to) for to in peers]):
            yield f"udpout:127.0.0.1:{port.getsockname()[1]}"


@contextmanager
def on_serial(autopilot, device):
    """Plugs a pseudo-terminal in as `device`."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    device.symlink_to(os.ttyname(theirs))
    try:
        with _running(autopilot, ours, lambda: os.read(ours, 4096), lambda b: os.write(ours, b)):
            yield
    finally:
        device.unlink()
        os.close(ours)
        os.close(theirs)
