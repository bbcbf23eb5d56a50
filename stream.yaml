# Stillwell's settings, at their defaults. Pass this file with `-c`; flags override it.

# The model folder that `learn` writes and `detect` reads, relative to this file.
# model: plant-model

# Which detectors vote. A window is flagged when any one of them flags it.
detectors: [rules, classifier, surrogate, local, global]

# How many false incidents of severity 1 or 2 you will put up with. `learn` turns this into
# thresholds, so a change takes effect when you next learn.
false_incidents_per_day: 1

# The same seed and the same capture give the same model.
seed: 0

# An incident ends once nothing has flagged it for this long.
incident_quiet_s: 60

# A longer gap in a capture is a break in the recording, not silence on the network.
max_gap_s: 3600
