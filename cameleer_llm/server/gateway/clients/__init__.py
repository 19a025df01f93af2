"""The formats that clients speak: each reads a request and writes a reply, the reverse of a provider's codec."""
