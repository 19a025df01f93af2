"""Where the three clouds serve their models."""

import os
import re
from pathlib import Path

import msgspec

from cameleer_llm.core.errors import ConfigError, needs_extra
from cameleer_llm.core.model_options import ModelOptions


def cloud_base_url(cloud: str, given: str, options: ModelOptions) -> str:
    if cloud == "aws":
        return given or _bedrock_url(aws_region(options))
    if cloud == "google":
        return _vertex_url(given, options)
    resource = re.sub(r"/openai(/v1)?$", "", given)
    return resource and (f"{resource}/openai" if options.api_version else f"{resource}/openai/v1")


def aws_region(options: ModelOptions) -> str:
    region = (
        options.region
        or getattr(options.credential, "region_name", None)
        or os.environ.get("AWS_REGION")
        or os.environ.get("AWS_DEFAULT_REGION")
        or _profile_region(options.profile)
    )
    if not region:
        raise ConfigError("Bedrock needs a region: set AWS_REGION, or the region option.")
    return _address_part("region", region)


def _profile_region(profile: str | None) -> str | None:
    with needs_extra("aws", "Without AWS_REGION or the region option, finding Bedrock's region"):
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    try:
        region: str | None = Session(profile=profile).get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigError(str(error)) from None
    return region


def _bedrock_url(region: str) -> str:
    return f"https://bedrock-runtime.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def _vertex_url(given: str, options: ModelOptions) -> str:
    if "/publishers/" in given:
        return given
    location = _address_part(
        "location", options.location or os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    )
    if location == "global":
        host = "aiplatform.googleapis.com"
    elif location in ("us", "eu"):
        host = f"aiplatform.{location}.rep.googleapis.com"
    else:
        host = f"{location}-aiplatform.googleapis.com"
    url = given or f"https://{host}"
    if not re.search(r"/v1(beta1)?$", url):
        url += "/v1beta1"
    project = options.project or os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not project and options.api_key:  # An express-mode key implies its project.
        return f"{url}/publishers/google"
    if not (project := project or _credentials_project(options)):
        raise ConfigError("Vertex AI needs a project: set GOOGLE_CLOUD_PROJECT, or the project option.")
    project = _address_part("project", project, allowed=r"[\w.:-]+")
    return f"{url}/projects/{project}/locations/{location}/publishers/google"


def _credentials_project(options: ModelOptions) -> str | None:
    if options.credential is not None:
        return getattr(options.credential, "project_id", None)
    if not (path := options.service_account_key or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")):
        return None
    try:
        account = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=dict)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ConfigError(f"The service account's JSON file cannot be read: {reason}") from None
    project: str | None = account.get("project_id")
    return project


def _address_part(name: str, value: str, allowed: str = r"[a-z0-9-]+") -> str:
    """These become part of the address that credentials are sent to."""
    if not re.fullmatch(allowed, value):
        raise ConfigError(f"'{value}' is not a {name} name.")
    return value
