"""A passive intrusion detector for water-utility SCADA networks."""
