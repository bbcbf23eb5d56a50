# What is normal at this plant. Edit it freely: a running sensor reads it again.

# With no packet at all for this long, the mirror is reported dead.
quiet_after_s: 8

# Each host, and the MAC addresses that it may use.
hosts:
  - {address: 192.0.2.18, macs: ['02:00:00:00:01:12']}
  - {address: 192.0.2.20, macs: ['02:00:00:00:00:20']}
  - {address: 192.0.2.101, macs: ['02:00:00:00:01:65']}
  - {address: 192.0.2.102, macs: ['02:00:00:00:01:66']}
  - {address: 192.0.2.103, macs: ['02:00:00:00:01:67']}

# Who talks to whom. `port: high` is any port from 1024 up. A polled server that has not
# answered for `silent_after_s` is reported. `malformed: true` tolerates bad messages, and `faults: true` retransmissions or fragments that may hide one.
conversations:
  - {client: 192.0.2.20, server: 192.0.2.18, protocol: tcp, port: 502, app: modbus, max_packets_per_s: 352.0, silent_after_s: 8}
  - {client: 192.0.2.20, server: 192.0.2.18, protocol: arp}
  - {client: 192.0.2.20, server: 192.0.2.101, protocol: tcp, port: 502, app: modbus, max_packets_per_s: 121.0, silent_after_s: 8}
  - {client: 192.0.2.20, server: 192.0.2.101, protocol: arp}
  - {client: 192.0.2.20, server: 192.0.2.102, protocol: tcp, port: 502, app: modbus, max_packets_per_s: 208.0, silent_after_s: 8}
  - {client: 192.0.2.20, server: 192.0.2.102, protocol: arp}
  - {client: 192.0.2.20, server: 192.0.2.103, protocol: tcp, port: 502, app: modbus, max_packets_per_s: 196.0, silent_after_s: 8}
  - {client: 192.0.2.20, server: 192.0.2.103, protocol: arp}

# Who reads and writes what. `settled: false` marks writes that were too few to learn all
# their addresses from: a write to another address that the client polls is only recorded.
operations:
  - {client: 192.0.2.20, server: 192.0.2.18, port: 502, unit: 1, action: read, function: 1, space: coil, addresses: '20-23, 39-44, 46-47, 49'}
  - {client: 192.0.2.20, server: 192.0.2.18, port: 502, unit: 1, action: read, function: 3, space: holding register, addresses: '1-5, 10'}
  - {client: 192.0.2.20, server: 192.0.2.18, port: 502, unit: 1, action: write, function: 6, space: holding register, addresses: '10'}
  - {client: 192.0.2.20, server: 192.0.2.101, port: 502, unit: 1, action: read, function: 3, space: holding register, addresses: '1'}
  - {client: 192.0.2.20, server: 192.0.2.102, port: 502, unit: 1, action: read, function: 1, space: coil, addresses: 1-2}
  - {client: 192.0.2.20, server: 192.0.2.102, port: 502, unit: 1, action: read, function: 3, space: holding register, addresses: '1-3, 10-11'}
  - {client: 192.0.2.20, server: 192.0.2.102, port: 502, unit: 1, action: write, function: 6, space: holding register, addresses: '10'}
  - {client: 192.0.2.20, server: 192.0.2.103, port: 502, unit: 1, action: read, function: 1, space: coil, addresses: 1-2}
  - {client: 192.0.2.20, server: 192.0.2.103, port: 502, unit: 1, action: read, function: 3, space: holding register, addresses: '1-3, 10'}
  - {client: 192.0.2.20, server: 192.0.2.103, port: 502, unit: 1, action: write, function: 6, space: holding register, addresses: '10'}

# Each signal's name, and the values that it may hold or be given, margin included.
signals:
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 1, low: 281.0, high: 4173.0}
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 2, low: 436.0, high: 3794.0}
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 3, low: 433.0, high: 3783.0}
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 4, low: 416.0, high: 3777.0}
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 5, low: 405.0, high: 3790.0}
  - {server: 192.0.2.18, unit: 1, space: holding register, address: 10, low: 1937.0, high: 4063.0}
  - {server: 192.0.2.101, unit: 1, space: holding register, address: 1, low: 222.0, high: 3800.0}
  - {server: 192.0.2.102, unit: 1, space: holding register, address: 1, low: 0.0, high: 4457.0}
  - {server: 192.0.2.102, unit: 1, space: holding register, address: 2, low: 0.0, high: 5321.0}
  - {server: 192.0.2.102, unit: 1, space: holding register, address: 3, low: 141.0, high: 258.0}
  - {server: 192.0.2.102, unit: 1, space: holding register, address: 10, low: 1975.0, high: 4125.0}
  - {server: 192.0.2.102, unit: 1, space: holding register, address: 11, low: 0.0, high: 16.0}
  - {server: 192.0.2.103, unit: 1, space: holding register, address: 1, low: 351.0, high: 4104.0}
  - {server: 192.0.2.103, unit: 1, space: holding register, address: 2, low: 0.0, high: 5815.0}
  - {server: 192.0.2.103, unit: 1, space: holding register, address: 3, low: 570.0, high: 2977.0}
  - {server: 192.0.2.103, unit: 1, space: holding register, address: 10, low: 1887.0, high: 4063.0}

# Pairs of hosts, such as [192.0.2.1, 192.0.2.2], that stand in for each other.
redundant: []

# What `accept`, `mute`, `pair` and `undo` have added to all the above, and why.
decisions: []
