"""gatecal's own sentences as HTML."""

import re

from markupsafe import Markup, escape

# These are the commands, keys and names that its sentences put between backticks.
_QUOTED = r"`((?:gatecal|apply) [^`\n]+|[\w.-]+)`"
_AFTER_A_COLON = r"(?<=: )(gatecal promote \S+ \w+)"
_CODE = re.compile(f"{_QUOTED}|{_AFTER_A_COLON}")


def with_code(sentence: str) -> Markup:
    """Return the sentence with its commands set as code. It can quote users' text, so it is escaped first."""
    return Markup(_CODE.sub(r"<code>\1\2</code>", str(escape(sentence))))
