"""Training, on a workstation: from recorded sensor readings to the models that a gateway runs."""
