"""A loopback server that plays the model providers.

It shares no code with the client codecs, so that one misreading of a format cannot pass on both sides.
"""
