"""fsspec's storage options, for libraries built on Rust's object_store, such as deltalake."""

from typing import Any

from streamreg.sources.storage.base import Options

#: object_store's names for the options of s3fs. It shares most of those of adlfs.
_S3 = {
    "key": "aws_access_key_id",
    "username": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "password": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
}
_AZURE = {"anon": "azure_skip_signature"}
#: The parts of an Azure connection string.
_CONNECTION = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_token",
    "BlobEndpoint": "azure_storage_endpoint",
}


def object_store_options(url: str, options: Options) -> dict[str, str]:
    """Options that reach a URL with the same credentials as these give to fsspec."""
    flat = {**(options or {}), **((options or {}).get("client_kwargs") or {})}
    given = {name: str(value) for name, value in flat.items() if isinstance(value, str | bool)}
    if url.startswith("s3"):
        settings = {_S3.get(name, name): value for name, value in given.items()}
        if profile := settings.pop("profile", None):
            settings = _profile(profile, settings)
    elif url.startswith(("gs", "gcs")):
        settings = _google(given)
    else:
        settings = {_AZURE.get(name, name): value for name, value in given.items()}
        parts = (part.partition("=") for part in settings.pop("connection_string", "").split(";"))
        settings |= {_CONNECTION[name]: value for name, _, value in parts if name in _CONNECTION}
    if settings.get("aws_endpoint_url", "").startswith("http://"):
        settings["aws_allow_http"] = "true"
    return settings


def _profile(name: str, given: dict[str, str]) -> dict[str, str]:
    """Add what an AWS profile says. botocore reads it, as it does for s3fs."""
    from botocore.session import Session

    session = Session(profile=name)
    config = session.get_scoped_config()
    found: dict[str, Any] = {
        "aws_region": session.get_config_variable("region"),
        "aws_endpoint_url": config.get("endpoint_url"),
    }
    if "aws_access_key_id" not in given and (credentials := session.get_credentials()):
        keys = credentials.get_frozen_credentials()
        found["aws_access_key_id"] = keys.access_key
        found["aws_secret_access_key"] = keys.secret_key
        found["aws_session_token"] = keys.token
    return {option: value for option, value in found.items() if value} | given


def _google(given: dict[str, str]) -> dict[str, str]:
    """gcsfs's `token` is a key file, or a way to sign in."""
    settings = dict(given)
    token = settings.pop("token", "")
    if token == "anon":
        settings["google_skip_signature"] = "true"
    elif token.endswith(".json"):
        settings["google_application_credentials"] = token
    return settings
