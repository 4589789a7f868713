"""Real brokers, gateways and simulated fleets, which the tests and the benchmarks share."""
