"""A simulated plant and attack injectors. Frames are built in memory and never sent."""
