"""The gateway: OpenAI's and Anthropic's APIs, in front of any provider."""
