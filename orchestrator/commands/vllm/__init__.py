"""What stock vLLM, at the release that we pin, needs to serve a model from the Hub offline."""
