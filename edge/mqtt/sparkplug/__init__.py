"""Sparkplug B 3.0, in and out.

    router -> host -> devices -> sampling -> readings     (to the engine)
    edge_node <- results                                  (from the engine)

In Sparkplug an *edge node* is an MQTT client that speaks for itself and for its *devices*. A
*birth* lists a node's or a device's *metrics* with their present values. Data messages then carry
only the changes, and a *death* ends the values. A *host* is a client that reads all this.

Comments cite the specification's numbered requirements by their ids, less the prefix `tck-id-`.
"""
