"""The lab's addresses: one bridge joins the control plane and the nodes, and each node routes for its pods."""

LAB_ADDRESS = "10.77.0.1"
SERVICE_RANGE = "10.78.0.0/24"

# There is no kube-proxy. The API server listens on its Service's own address and port instead, so that
# in-cluster configuration works in pods.
API_SERVICE_ADDRESS = "10.78.0.1"
API_PORT = 443


def node_address(number: int) -> str:
    return f"10.77.0.{10 + number}"


def pod_range(number: int) -> str:
    return f"10.79.{number}.0/24"


def bridge_commands() -> list[list[str]]:
    return _ip(
        "link set lo up",
        # Without an address of its own, a bridge changes it whenever a port is added.
        "link add lab0 address 02:00:00:77:00:01 type bridge",
        f"address add {LAB_ADDRESS}/24 dev lab0",
        f"address add {API_SERVICE_ADDRESS}/32 dev lab0",
        "link set lab0 up",
    )


def cable_commands(number: int, node_pid: int) -> list[list[str]]:
    """The lab's end of a node's link."""
    return _ip(
        f"link add node{number} type veth peer name eth0 netns {node_pid}",
        f"link set node{number} master lab0 up",
        f"route add {pod_range(number)} via {node_address(number)}",
    )


def node_commands(number: int) -> list[list[str]]:
    """The node's end."""
    return _ip(
        "link set lo up",
        f"address add {node_address(number)}/24 dev eth0",
        "link set eth0 up",
        f"route add default via {LAB_ADDRESS}",
    )


def _ip(*commands: str) -> list[list[str]]:
    return [["ip", *command.split()] for command in commands]
