"""The listening socket, and the access policy and URLs that follow from its address."""

import ipaddress
import re
import secrets
import socket
from collections.abc import Sequence

import ifaddr

from drupe.errors import UsageError
from drupe.web.auth import AccessPolicy, is_loopback

_TOKEN_PATTERN = re.compile(r"[\w.~-]{16,}", re.ASCII)
_GENERATED_TOKEN_BYTES = 16


def open_server_socket(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free port.

    Raises:
        UsageError: If the address cannot be bound.
    """
    try:
        server_socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}. Try another --port") from error
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm adds 40 ms per response
    return server_socket


def create_access_policy(
    server_socket: socket.socket, host: str, extra_hosts: Sequence[str], token: str | None
) -> tuple[AccessPolicy, str]:
    """Decide which Host headers to accept, and whether to require a token.

    Args:
        server_socket: The listening socket.
        host: The name or address that the socket was opened with.
        extra_hosts: Other names that resolve to this computer.
        token: A fixed access token. If it is None, one is generated whenever other computers can reach the server,
            directly or through `extra_hosts`.

    Returns:
        The policy, and the URL to open on this computer.

    Raises:
        UsageError: If `token` is too short, or is not URL-safe.
    """
    address, port = server_socket.getsockname()[:2]
    if token is not None and not _TOKEN_PATTERN.fullmatch(token):
        raise UsageError("DRUPE_TOKEN must be 16 or more letters, digits, hyphens and underscores")
    if extra_hosts or not is_loopback(address):
        token = token or secrets.token_urlsafe(_GENERATED_TOKEN_BYTES)

    allowed_hosts = {name.lower() for name in extra_hosts}
    local_address, network_addresses = address, []
    if not is_loopback(address):
        computer_name = socket.gethostname().lower()
        allowed_hosts |= {host.lower(), computer_name, f"{computer_name}.local"}
        network_addresses = [address]
    if ipaddress.ip_address(address).is_unspecified:
        is_ipv6 = server_socket.family == socket.AF_INET6
        local_address, network_addresses = "::1" if is_ipv6 else "127.0.0.1", _list_network_addresses(is_ipv6)
    network_urls = tuple(_format_url(network_address, port, token) for network_address in network_addresses)
    return AccessPolicy(token, frozenset(allowed_hosts), network_urls), _format_url(local_address, port, token)


def _format_url(address: str, port: int, token: str | None) -> str:
    host = f"[{address}]" if ":" in address else address
    query = f"?token={token}" if token else ""
    return f"http://{host}:{port}/{query}"


def _list_network_addresses(is_ipv6: bool) -> list[str]:
    """Return this computer's routable addresses, starting with the private ranges that routers usually assign."""
    addresses = [
        ipaddress.ip_address(entry.ip if isinstance(entry.ip, str) else entry.ip[0])
        for adapter in ifaddr.get_adapters()
        for entry in adapter.ips
        if entry.is_IPv6 == is_ipv6
    ]
    routable = [str(address) for address in addresses if not (address.is_loopback or address.is_link_local)]
    return sorted(routable, key=lambda address: (not address.startswith("192.168."), not address.startswith("10.")))
