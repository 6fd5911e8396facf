"""The `[view]` table."""

from ipaddress import IPv4Address
from typing import Self

from pydantic import Field, model_validator

from prismd.settings import ConfigPath, Settings


class LiveView(Settings):
    """The live view in a browser."""

    enabled: bool = True
    host: IPv4Address = IPv4Address("127.0.0.1")
    """The address to serve on; `0.0.0.0` for all. Any but loopback needs `token_file`."""
    port: int = Field(7452, ge=1, le=65_535)
    """If the default port is taken the daemon runs without a view; a port set here must be free."""
    token_file: ConfigPath | None = None
    """Holds the token that other hosts must give. It is made if it doesn't exist."""
    names: tuple[str, ...] = ()
    """Host names by which browsers reach this machine, such as `rig.local`."""

    @model_validator(mode="after")
    def _other_hosts_need_a_token(self) -> Self:
        if not self.host.is_loopback and not self.token_file:
            raise ValueError(f'serving on {self.host} needs a token: add token_file = "view.token"')
        return self
