"""What `prepare` is about to cost."""

from dataclasses import dataclass
from pathlib import Path

from dco_cli.data.selection import Selection
from dco_cli.sizes import DEFAULT_IMFS, cache_bytes
from dco_cli.storage.disk import format_bytes, free_bytes, require_room
from dco_cli.times import format_duration, format_span, format_time


@dataclass(frozen=True)
class Plan:
    """A data set that is yet to be made, with what it will transfer and take on the disk."""

    path: Path
    origin: str
    selection: Selection
    transfer_bytes: int = 0
    transfer_is_exact: bool = True
    download_bytes: int = 0  # the most that downloads take at once, until each is cut down to a piece
    piece_bytes: int = 0  # kept until the data set is whole

    @property
    def _value_count(self) -> int:
        return len(self.selection.times) * len(self.selection.changing) * self.selection.grid.size

    @property
    def data_bytes(self) -> int:
        """The size of the changing fields, as float32."""
        return 4 * self._value_count

    @property
    def feature_bytes(self) -> int:
        """The size of the feature cache that training will add, by default."""
        chosen = self.selection
        return cache_bytes(len(chosen.times) * len(chosen.targets) * chosen.grid.size, DEFAULT_IMFS)

    @property
    def needed_bytes(self) -> int:
        """The most that is on the disk at any stage."""
        fetching = self.download_bytes + self.piece_bytes
        joining = self.piece_bytes + self.data_bytes
        training = self.data_bytes + self.feature_bytes
        return max(fetching, joining, training)

    @property
    def fits(self) -> bool:
        """Whether the disk has room for it."""
        return self.needed_bytes <= free_bytes(self.path)

    def require_room(self) -> None:
        """Refuse it unless the disk has room."""
        require_room(self.path.parent, self.needed_bytes, "This data set, with its features,")

    def rows(self) -> dict[str, str]:
        """The plan in words, by heading, as `dco prepare` shows it."""
        chosen = self.selection
        about = "" if self.transfer_is_exact else "about "
        return {
            "Data": self.origin,
            "Grid": str(chosen.grid),
            "Channels": f"{len(chosen.inputs)} inputs, {len(chosen.targets)} targets",
            "Times": f"{format_span(chosen.times)}, every {format_duration(chosen.step)}",
            "Split": f"validation from {format_time(chosen.split[0])}, test from {format_time(chosen.split[1])}",
            "Transfer": about + format_bytes(self.transfer_bytes) if self.transfer_bytes else "none",
            "Disk needed": f"up to {format_bytes(self.needed_bytes)} (data set {format_bytes(self.data_bytes)}, "
            f"features {format_bytes(self.feature_bytes)})",
            "Disk free": format_bytes(free_bytes(self.path)),
        }
