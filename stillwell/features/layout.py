"""The devices and signals that the models were fitted on. Editing the baseline changes neither."""

from typing import NamedTuple

from stillwell.core.batches import Array, record

# What clean traffic showed of a signal.
#   owner         its device's number
#   is_driven     its values mostly come as writes, which then count as readings
#   ...gap_s      the short and the long end of the usual time between two readings
#   resolution    the least difference between two of its values
#   floor...      the same, where it has lain at them as against a stop; else infinite
#   tick, grain   its values are multiples of `grain` ticks; a tick is a power of ten
#   coarsest      the most ticks that it could be rounded to and still say anything
#   reach         the largest step from one reading to the next
#   lowest...     the extremes of its values
TRAITS = record(
    i8="kind owner is_driven grain coarsest",
    f8="short_gap_s long_gap_s resolution tick reach lowest highest floor ceiling",
)


class Layout(NamedTuple):
    window_s: Array  # a single number
    conversations: Array
    devices: Array  # a host that is no server, or a group of signals, has port 0 and NO_UNIT
    groups: Array  # the names of those groups
    signals: Array
    names: Array  # for each signal, or ""
    traits: Array
