"""Lists over HTTP."""

from typing import TYPE_CHECKING

from towerline.lazy import lazy_names

if TYPE_CHECKING:
    from towerline.serving.server import Server
    from towerline.serving.supervisor import Supervisor

__all__ = ["Server", "Supervisor"]

# Lazy, so that a supervisor does not hold the libraries that only its workers need.
__getattr__ = lazy_names(__name__, {"Server": "server", "Supervisor": "supervisor"})
