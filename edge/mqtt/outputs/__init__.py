"""The forms in which results are published, one to a module.

To add one, write a class with the `publish` method of `publisher.Output`, give it a key in
`edge.config.settings.Outputs`, and list it in `publisher.Publisher`.
"""
