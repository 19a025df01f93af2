"""How a request proves who sent it. Cloud libraries are imported on first use, off the event loop."""

import os

from cameleer_llm.providers.credentials.base import Credentials, Key, MissingKey
from cameleer_llm.providers.presets import Preset
from cameleer_llm.providers.target import Target


def key_variable(preset: Preset) -> str | None:
    """The first of its variables that holds a key."""
    return next((name for name in preset.key_variables if os.environ.get(name, "").strip()), None)


def credentials_for(target: Target) -> Credentials:
    options, preset = target.options, target.preset
    if options.api_key and options.api_key.strip():
        return Key(preset.key_header, options.api_key, "apiKey")
    chose_cloud_sign_in = preset.cloud and (
        options.credential
        or options.entra_id
        or options.access_key
        or options.profile
        or options.service_account_key
    )
    if not chose_cloud_sign_in and (variable := key_variable(preset)):
        return Key(preset.key_header, os.environ[variable], variable)
    if preset.cloud == "aws":
        from cameleer_llm.providers.credentials.aws import SigV4

        return SigV4(options)
    if preset.cloud == "google":
        from cameleer_llm.providers.credentials.tokens import google_token

        return google_token(options)
    if preset.cloud == "azure" and (chose_cloud_sign_in or os.environ.get("AZURE_CLIENT_ID")):
        from cameleer_llm.providers.credentials.tokens import entra_token

        return entra_token(options)
    in_a_header = preset.key_header.lower() in map(str.lower, options.additional_header)
    if preset.key_optional or preset.local or in_a_header or not preset.key_variables:
        return Credentials()
    other_way = ", or entraId=true" if preset.cloud == "azure" else ""
    raise MissingKey(f"No API key: set {' or '.join(preset.key_variables)}, or the apiKey option{other_way}.")
