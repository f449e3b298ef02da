"""What runs a language model: transformers, vLLM or a server."""
