"""Provider APIs: a codec per wire format, credentials, presets and the HTTP transport."""
