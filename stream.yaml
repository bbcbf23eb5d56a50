# Stillwell's settings, at their defaults. Pass this file with `-c`; flags override it.

# The model folder that `learn` writes and `detect` reads, relative to this file.
# model: plant-model

# Which detectors vote, plugins too. A window is flagged when any one of them flags it.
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
  generations: 30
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

# ---- What is kept, shown and sent ----

# Where incidents, their packets and other working files go. By default, MODEL.state.
# state: /var/lib/stillwell/state

# Whether `watch`, `detect` and `report` keep incidents there, and how much room their packets get.
keep: true
evidence_mb: 512

console:
  listen: 127.0.0.1:9751
  hosts: []  # names that a browser may know it by, besides that address and localhost

# Where `watch` and `detect` also send their alerts. docs/outputs.md has every option.
outputs: []
#  - {type: syslog, host: siem.example, transport: tls, format: cef}
#  - {type: eve, path: eve.json, rotate_mb: 10, keep: 30}

# ---- For `watch` and `publish` ----

# This sensor's name, in its alerts and its Kafka messages. By default, the host's.
# sensor: north-works

# The EVE file that `watch` adds to, in place of standard output.
# output: eve.json

# Who root becomes once capture is open. By default whoever ran sudo, else the owner of the model's
# folder, else nobody.
# user: stillwell

# With no model yet, `watch` learns one from this much traffic.
learn_for_s: 86400

# How often a `stats` record shows that the sensor is alive. 0 turns that off.
heartbeat_s: 60

# Being further behind the source than this, for three times as long, is a health alert.
max_lag_s: 10

# How long a central sensor holds a window back for a late site.
site_wait_s: 5

# Where Prometheus metrics are served, or `off`. They need no password.
# metrics: 127.0.0.1:9750

capture:
  interfaces: []
  # filter: not port 22
  buffer_mb: 128  # in the kernel, for each interface

kafka:
  brokers: []
  # topic: plant-packets
  group: stillwell
  # alerts_topic: plant-alerts
  # states_topic: plant-states
  partitions: 8  # of a topic that `publish` creates: the most workers that can share it
  checkpoint_s: 30  # the most that is read again after a crash
  session_timeout_s: 10  # after which a dead worker's sensors go to the others
  timeout_s: 10  # for a broker to answer
  security_protocol: PLAINTEXT  # or SSL, SASL_PLAINTEXT, SASL_SSL
  # ssl_cafile: ca.pem
  # ssl_certfile: sensor.pem
  # ssl_keyfile: sensor.key
  # ssl_password_file: key-password  # or the variable STILLWELL_SSL_PASSWORD
  sasl_mechanism: PLAIN  # or SCRAM-SHA-256, SCRAM-SHA-512
  # sasl_username: north-works
  # sasl_password_file: password  # or the variable STILLWELL_SASL_PASSWORD
