"""`gatecal proxy`: the cache in front of any server that speaks OpenAI's chat API."""
