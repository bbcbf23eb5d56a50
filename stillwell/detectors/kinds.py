"""Every kind of flag, and the alert that it becomes. A signature id never changes its meaning."""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple


class Scope(Enum):
    """What one incident of a kind is about."""

    POINT = auto()  # an actor, a device and an address in it
    PAIR = auto()  # an actor and a target
    ACTOR = auto()  # an actor, whatever it aims at
    DEVICE = auto()  # a device's behaviour
    PROCESS = auto()  # a device's values

    @cached_property
    def has_actor(self) -> bool:
        """For a device or its values, the actor is only a stand-in."""
        return self not in (Scope.DEVICE, Scope.PROCESS)


class Kind(NamedTuple):
    signature_id: int
    severity: int
    scope: Scope
    category: str
    signature: str
    techniques: tuple[str, ...]  # of ATT&CK for ICS
    is_model: bool


# In order of precedence: an incident can explain flags of its own kind and of those after it.
KINDS: list[Kind] = []

_COMMAND = ("T1692.001", "T0855")  # ATT&CK 19 renumbered these two; SIEMs know either form
_REPORT = ("T1692.002", "T0856")
TACTICS = {
    **dict.fromkeys((*_COMMAND, *_REPORT, "T0836"), "TA0106"),
    **dict.fromkeys(("T0814", "T0816"), "TA0107"),
    **dict.fromkeys(("T0830", "T0845", "T0861"), "TA0100"),
    "T0831": "TA0105",
    "T0846": "TA0102",
    "T0848": "TA0108",
    "T0858": "TA0104",
    **dict.fromkeys(("T0843", "T0886"), "TA0109"),
}
_FIRST_ID, _FIRST_MODEL_NUMBER = 1_900_000, 100


def _kind(number: int, severity: int, scope: Scope, text: str, *techniques: str) -> int:
    category, signature = text.split(": ")
    is_model = number > _FIRST_MODEL_NUMBER
    KINDS.append(
        Kind(_FIRST_ID + number, severity, scope, category, signature, techniques, is_model)
    )
    return len(KINDS) - 1


_POINT, _PAIR, _ACTOR, _DEVICE, _PROCESS = Scope

NEW_PROGRAM = _kind(18, 1, _POINT, "Unauthorized command: Program download or file change", "T0843")
NEW_UPLOAD = _kind(19, 1, _POINT, "Unauthorized command: Program or file upload", "T0845")
ROGUE_WRITE = _kind(
    1, 1, _POINT, "Unauthorized command: Write from a host that never wrote", *_COMMAND
)
NEW_WRITE = _kind(2, 1, _POINT, "Unauthorized command: Write to a new target", *_COMMAND)
WILD_WRITE = _kind(3, 1, _POINT, "Unauthorized command: Value written out of range", "T0836")
NEW_CONTROL = _kind(4, 1, _POINT, "Unauthorized command: Restart or mode change", "T0816", "T0858")
SPOOF = _kind(5, 1, _ACTOR, "Man in the middle: Address used by another MAC", "T0830")
SCAN = _kind(6, 2, _ACTOR, "Reconnaissance: Scan", "T0846")
FLOOD = _kind(7, 2, _PAIR, "Denial of service: Flood", "T0814")
ROGUE_READ = _kind(
    8, 2, _PAIR, "Reconnaissance: Read from a host that never polled", "T0848", "T0861"
)
NEW_READ = _kind(9, 2, _PAIR, "Reconnaissance: Read of new addresses", "T0861")
NEW_FUNCTION = _kind(10, 2, _PAIR, "Reconnaissance: New function", "T0846")
BAD_MESSAGE = _kind(11, 2, _PAIR, "Protocol violation: Malformed message")
NEW_HOST = _kind(12, 2, _ACTOR, "Network change: New host")
NEW_CONVERSATION = _kind(13, 2, _PAIR, "Network change: New conversation", "T0886")
WILD_VALUE = _kind(14, 2, _PROCESS, "Process anomaly: Value out of range", *_REPORT)
SILENCE = _kind(15, 2, _DEVICE, "Loss of view: Polled device stopped answering", "T0814")
UPKEEP = _kind(16, 3, _ACTOR, "Network change: New housekeeping traffic")
SIGNAL_LOST = _kind(17, 3, _PROCESS, "Loss of view: Signal no longer reported")
TEST = _kind(89, 2, _ACTOR, "Sensor health: Test alert")
NO_TRAFFIC = _kind(90, 2, _ACTOR, "Sensor health: No traffic from the mirror")
ONE_WAY = _kind(91, 2, _ACTOR, "Sensor health: The mirror shows one direction only")
DROPS = _kind(92, 2, _ACTOR, "Sensor health: Packets dropped")
LAG = _kind(93, 2, _ACTOR, "Sensor health: Falling behind")
OUTPUT_FAILING = _kind(94, 2, _ACTOR, "Sensor health: Output failing")
STALE = _kind(95, 2, _ACTOR, "Sensor health: Baseline gone stale")
SOURCE_LOST = _kind(96, 2, _ACTOR, "Sensor health: Source lost")
NO_MODEL = _kind(97, 2, _ACTOR, "Sensor health: Model unusable")
SKIPPED = _kind(98, 2, _ACTOR, "Sensor health: Bad Kafka message skipped")
PLUGIN_FAILED = _kind(99, 2, _ACTOR, "Sensor health: Plugin failing")
LIKE_WRITE = _kind(101, 1, _POINT, "Unauthorized command: Traffic like a rogue write", *_COMMAND)
LIKE_MITM = _kind(102, 2, _PAIR, "Man in the middle: Traffic like ARP poisoning", "T0830")
LIKE_SCAN = _kind(103, 2, _ACTOR, "Reconnaissance: Traffic like a scan", "T0846")
LIKE_FLOOD = _kind(104, 2, _PAIR, "Denial of service: Traffic like a flood", "T0814")
LIKE_READ = _kind(105, 2, _PAIR, "Reconnaissance: Traffic like a rogue master", "T0848")
LIKE_LABELLED = _kind(118, 2, _PAIR, "Traffic anomaly: Traffic like a labelled attack")
ODD_PACKETS = _kind(106, 2, _PAIR, "Traffic anomaly: Packets unlike any learned")
ODD_VALUE = _kind(107, 2, _PROCESS, "Process anomaly: Value far from its prediction", *_REPORT)
FROZEN = _kind(111, 2, _PROCESS, "Process anomaly: Value frozen", *_REPORT)
REPLAY = _kind(112, 2, _PROCESS, "Process anomaly: Values replayed", *_REPORT)
READBACK = _kind(113, 2, _PROCESS, "Process anomaly: Value read is not the one written", *_REPORT)
ODD_RELATION = _kind(114, 2, _PROCESS, "Process anomaly: Value contradicts other signals", *_REPORT)
DRIFT = _kind(115, 2, _PROCESS, "Process anomaly: Value drifts from its prediction", *_REPORT)
ODD_DWELL = _kind(116, 2, _PROCESS, "Process anomaly: State held too long or too briefly", "T0831")
NEW_STATE = _kind(117, 2, _PROCESS, "Process anomaly: Value changed for the first time", "T0831")
PLUGIN_VALUE = _kind(119, 2, _PROCESS, "Process anomaly: Value flagged by a plugin")
ODD_VOLUME = _kind(108, 2, _DEVICE, "Device anomaly: Traffic far above any learned state")
ODD_SEQUENCE = _kind(109, 2, _DEVICE, "Device anomaly: States in an unlikely order")
CONTRADICTION = _kind(110, 2, _DEVICE, "Device anomaly: State contradicts the other devices")

# Rules whose flags all score alike, however far the amount is out.
OF_AMOUNT = (WILD_WRITE, WILD_VALUE, FLOOD)
# After these, odd values are a consequence rather than news.
ALTERS_PROCESS = (
    *(NEW_PROGRAM, ROGUE_WRITE, NEW_WRITE, WILD_WRITE, NEW_CONTROL),
    *(SPOOF, LIKE_WRITE, LIKE_MITM),
)
