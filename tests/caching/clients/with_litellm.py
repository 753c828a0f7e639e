"""It runs in an environment of its own, since LiteLLM pins other versions than gatecal's tests do."""

import json
import sys

import litellm

seen = []
for country, stream in json.loads(sys.argv[2]):
    messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
    reply = litellm.completion("openai/small", messages, api_base=sys.argv[1], stream=stream)
    kind = reply._hidden_params["additional_headers"]["llm_provider-x-gatecal"]
    pieces = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    seen.append([kind, "".join(piece.content or "" for piece in pieces)])
print(json.dumps(seen))
