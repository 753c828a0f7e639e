"""How an endpoint is reached."""

from gatecal.base.sections import Text
from gatecal.encoders.base import TextModelSettings


class AtEndpoint(TextModelSettings):
    base_url: str | None = None
    """The endpoint. By default it is OpenAI's."""
    api_key_env: str | None = None
    """The variable that holds the key, which is never stored. By default it is `OPENAI_API_KEY`."""
    api_version: Text | None = None
    """The API version on Azure, where `name` is the deployment."""
