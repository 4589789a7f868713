"""The workstation side: from a sensor history to a bundle."""
