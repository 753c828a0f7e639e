"""How an endpoint is reached."""

from gatecal.base.sections import Text
from gatecal.encoders.base import TextModelSettings


class AtEndpoint(TextModelSettings):
    base_url: str | None = None
    api_key_env: str | None = None
    api_version: Text | None = None
