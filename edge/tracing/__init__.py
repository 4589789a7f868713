"""Tracing: recording the NumPy calls that a function makes, so that they can be replayed.

A step of one frame is hundreds of operations on a dozen numbers each, so nearly all its time goes
to the Python around them. A tracer runs the step once on arrays that record what is done to them.
Later frames replay that flat list of calls on the same buffers, as `edge.engine.jit` describes.

arrays.py   the arrays that record
tape.py     the recording: calls, buffers and guards
program.py  the Python functions that are made of it

The engine's stages are written once, as ordinary NumPy. To be traceable, they keep to these rules:

- An asset's state is reached only through the methods of `Batch`.
- An array that is made in order to be filled is given NumPy's `like=` argument.
- A function that has no effects, and is not made of NumPy operations, is marked `@primitive`.

Code that breaks one of them is only slower: tracing fails there, and the stage runs as it is.
That is how the rare frame that starts or ends an episode is handled. One more rule is a must:

- Apart from that state, a stage reads nothing that changes, and changes things by `Batch.defer`.
"""
