"""The five detectors, their contract, and the OR that combines them."""
