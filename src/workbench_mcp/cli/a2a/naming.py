"""PEER on the command line: a configured name, or a URL."""

from workbench_mcp.a2a.peers.peer import Peer, configured_peers, origin_of, parsed
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings, sections


def named_peer(settings: Settings, name: str) -> Peer:
    """A URL gets a token only if it is a configured peer's."""
    peers = configured_peers(settings)
    if name in peers:
        return peers[name]
    if not (url := parsed(name)).host:
        known = f"The peers are: {', '.join(peers)}." if peers else "No peer is configured."
        raise SettingsError(
            f"{name!r} is neither a peer's name nor a URL like http://127.0.0.1:8766. {known}"
        )
    same = (peer for peer in peers.values() if str(peer.url).rstrip("/") == str(url).rstrip("/"))
    return next(same, None) or Peer(origin_of(url), sections.Peer(url=str(url)))
