"""Network plumbing between this machine and the namespaces of its test hosts."""

import ipaddress
import json
import random
import subprocess

from tests.parts.needs import lacking, need_program, need_root
from tests.parts.tether import Tether

TEST_RANGE = ipaddress.ip_network("10.213.0.0/16")


def ip(*commands, inside=None):
    """Runs `ip` commands here, or in the network namespace of the process `inside`."""
    enter = [need_program("nsenter"), f"--target={inside}", "--net"] if inside else []
    argv = [*enter, need_program("ip"), "-json", "-batch", "-"]
    done = subprocess.run(argv, input="\n".join(commands), capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"ip {commands}: {done.stderr}")
    return done.stdout


def mac_of(address):
    """Fixed by the address, so that no neighbour table goes stale when one is used again."""
    return "02:00:" + ipaddress.ip_address(address).packed.hex(":")


def _unrouted_subnets():
    routes = json.loads(ip("route show"))
    taken = [ipaddress.ip_network(route["dst"]) for route in routes if route["dst"] != "default"]
    subnets = list(TEST_RANGE.subnets(new_prefix=24))
    random.SystemRandom().shuffle(subnets)
    return (subnet for subnet in subnets if not any(map(subnet.overlaps, taken)))


class Bridge:
    """A bridge with a private subnet of its own, from which no packet is routed onward."""

    def __enter__(self):
        need_root("make a network bridge")
        self._claim_subnet()
        self._tether = Tether(link=self.name)
        try:
            with open(f"/proc/sys/net/ipv4/conf/{self.name}/forwarding", "w") as setting:
                setting.write("0")
            ip(
                f"link set {self.name} address {mac_of(self.gateway)} addrgenmode none",
                f"address add {self.gateway}/{self.subnet.prefixlen} dev {self.name}",
                f"link set {self.name} up",
            )
        except BaseException:
            self._tether.cut()
            raise
        return self

    def __exit__(self, *_):
        self._tether.cut()

    def _claim_subnet(self):
        """The bridge is named for its subnet, so the kernel gives each to one process only."""
        for subnet in _unrouted_subnets():
            name = f"sealrun{subnet.network_address.packed[2]}"
            try:
                ip(f"link add {name} type bridge")
            except RuntimeError as error:
                if "File exists" in str(error):
                    continue
                lacking(f"cannot make a network bridge: {error}")
            self.name, self.subnet, self.gateway = name, subnet, str(subnet[1])
            return
        lacking(f"no subnet of {TEST_RANGE} is free")

    def plug(self, link, pid, address):
        """Gives the namespace of `pid` an eth0 on this bridge, and no default route."""
        # Permanent neighbours: a failed ARP would tell the sender that a link has been cut.
        ip(
            f"link add {link} type veth peer name eth0 address {mac_of(address)} netns {pid}",
            f"link set {link} addrgenmode none",
            f"link set {link} up",
            f"neighbour replace {address} lladdr {mac_of(address)} dev {self.name} nud permanent",
        )
        self.attach(link)
        ip(
            "link set lo up",
            "link set eth0 addrgenmode none",
            f"address add {address}/{self.subnet.prefixlen} dev eth0",
            "link set eth0 up",
            f"neighbour replace {self.gateway} lladdr {mac_of(self.gateway)} dev eth0",
            inside=pid,
        )

    def attach(self, link):
        ip(f"link set {link} master {self.name}", f"link set {link} type bridge_slave isolated on")

    def detach(self, link):
        ip(f"link set {link} nomaster")

    def forget(self, address):
        """From now on the address is unreachable, as that of a deleted machine is."""
        ip(f"neighbour flush to {address} dev {self.name} nud all")
