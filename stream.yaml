# Stillwell's settings, at their defaults. Pass this file with `-c`; flags override it.

# The model folder that `learn` writes and `detect` reads, relative to this file.
# model: plant-model

# Which detectors vote. A window is flagged when any one of them flags it.
detectors: [rules, classifier, surrogate, local, global]

# How many false incidents of severity 1 or 2 you will put up with. `learn` keeps thresholds for
# budgets from 1/256 to 256 times this one, so `detect` can be given another with no relearning.
false_incidents_per_day: 1

# `budget` takes the thresholds for that budget. `precision` takes those that were most precise on
# the labelled attacks that `learn` was given.
operating_point: budget

# The classifier that `learn` fits: `compact`, a small XGBoost, or one of the first paper's three
# with its settings: `xgboost`, `mlp` or `bagging`.
classifier: compact

# `mixture` follows that classifier closely. `aml` and `apcml` are the published method with either
# of its decision rules; it pools the paper's three classifiers, and is far less accurate.
surrogate: mixture

# How the surrogate evolves. The paper's scale, for a GPU, is 200000, 10000 and 5 seeds.
evolution:
  population: 1000  # for each class and seed
  selection: 250
  seeds: 1
  generations: 20
  components: 16  # of each class's mixture
  device: auto  # cuda where there is a GPU, else cpu

# The same seed and the same capture give the same model on the same kind of device.
seed: 0

# An incident ends once nothing has flagged it for this long.
incident_quiet_s: 60

# A longer gap in a capture is a break in the recording, not silence on the network.
max_gap_s: 3600

# The zone of times that a table or a labels file gives without one, such as Europe/Rome.
timezone: UTC

# dmy, mdy or ymd. Needed only when a table's dates, such as 01/02/2026, could be read either way.
# date_order: dmy

# Names, types, kinds and devices for signals, where you know better than `learn` can guess. They
# take effect when you next learn. A table's column is listed by its name alone.
signals: []
#  - {name: Tank 7, server: 192.0.2.102, unit: 1, space: holding register, address: 1}
#  - {name: Outflow, server: 192.0.2.102, unit: 1, space: input register, address: 8, type: float32}
#  - {name: Pump hours, kind: counter, device: High lift}
#  - {name: Office temperature, kind: ignored}
