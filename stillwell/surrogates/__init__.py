"""Class-wise distributions that stand in for the classifier."""
