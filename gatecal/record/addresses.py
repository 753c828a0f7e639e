"""Where a record's remote models are. A record does not say, since an endpoint may move."""

from gatecal.base.digests import Json

REMOTE_BACKENDS = ("judge", "openai")
# A model without an address would send the service's texts to the default host. This one fails unless the user sets it.
UNKNOWN_URL = "${OPENAI_BASE_URL}"
BY_NAME = "by_name"  # In a gate's `reach`, it holds the last address of each remote model that the gate has had.


def name_of(declared: Json) -> str:
    return f"{declared.get('backend')}:{declared['name']}"


def with_address(description: Json, role: str, reach: Json) -> Json:
    """Return a stored model's description with its own address, whichever model has its role in the project today."""
    if BY_NAME not in reach:  # An earlier release has written these facts.
        return {**description, "reach": reach.get(role, {})}
    unknown = {"base_url": UNKNOWN_URL} if description["model"].get("backend") in REMOTE_BACKENDS else {}
    return {**description, "reach": reach[BY_NAME].get(name_of(description["model"]), unknown)}
